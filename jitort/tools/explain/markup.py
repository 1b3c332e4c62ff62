"""HTML and SVG as a tree. Every string in it is text, so nothing from a model can become markup."""

from __future__ import annotations

from xml.etree.ElementTree import Element


def tag(name: str, /, *children: Element | str, **attributes: str | float) -> Element:
    """In an attribute's name, `_` stands for `-`, or at the end for nothing."""
    texts = {key: value if isinstance(value, str) else f"{round(value, 1):g}" for key, value in attributes.items()}
    element = Element(name, {key.rstrip("_").replace("_", "-"): text for key, text in texts.items()})
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + child
        else:
            element.text = (element.text or "") + child
    return element
