"""Writes docs/c-api-functions.md from the table in jitort/capi/slots.py."""

from pathlib import Path

from jitort.capi.bridge import PYTHON_FUNCTIONS, native_function
from jitort.capi.table import FUNCTIONS, Function

PAGE = Path(__file__).parents[1] / "docs" / "c-api-functions.md"
_HEAD = """# The functions of the C API

<!-- tools/list_c_functions.py writes this page. -->

[The library](c-api.md) implements {count} of the {total} functions below. One without a slot is exported by name.

| It runs | Meaning |
|---|---|
| natively | It never enters Python, unless it releases something that Python holds |
| mostly natively | Python takes the uncommon cases, such as a run that needs a compilation |
| in Python | It takes Python's lock |
| not | It returns `ORT_NOT_IMPLEMENTED` with its name. If it has no status, it does nothing and gives 0 |

| Slot | Function | It runs | Remark |
|--:|---|---|---|
"""


def place(function: Function) -> str:
    if function.parameters is None:
        return "not"
    if not native_function(function):
        return "in Python"
    return "mostly natively" if function.name in PYTHON_FUNCTIONS else "natively"


def page() -> str:
    listed = sorted(FUNCTIONS.items(), key=lambda item: (item[0] < 0, abs(item[0])))
    rows = [
        f"| {slot if slot >= 0 else ''} | `{each.name}` | {place(each)} | {each.remark} |\n" for slot, each in listed
    ]
    count = sum(each.parameters is not None for each in FUNCTIONS.values())
    return _HEAD.format(count=count, total=len(FUNCTIONS)) + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
