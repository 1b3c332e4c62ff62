"""Cuts a failing case down to one that a person can read."""

from dataclasses import replace

from onnx import printer


def shrink(case, still_fails):
    """Take any step that makes the case smaller and leaves it failing, until there is none."""
    while smaller := next((each for each in _steps(case) if _size(each) < _size(case) and still_fails(each)), None):
        case = smaller
    return case


def describe(case):
    model = case.model()
    weights = [case.weights[tensor.name] for tensor in model.graph.initializer]
    lines = [
        f"{tensor.name} = {array.tolist() if array.size <= 10 else f'{array.dtype}{list(array.shape)}'}"
        for tensor, array in zip(model.graph.initializer, weights)
    ]
    lines += [f"call {call}: { ({name: x.shape for name, x in case.feed(call).items()}) }" for call in case.calls]
    del model.graph.initializer[:]
    return "\n".join([printer.to_text(model.graph), *lines])


def _size(case):
    return len(case.needed()[0]) + len(case.outputs) + len(case.calls)


def _steps(case):
    for call in case.calls:
        yield replace(case, calls=(call,))
    nodes, names = case.needed()
    computed = [node.output[0] for node in nodes if node.output[0] in case.values and node.output[0] in names]
    for name in dict.fromkeys((*computed, *case.outputs)):
        yield replace(case, outputs=(name,))
    for name in case.outputs if len(case.outputs) > 1 else ():
        yield replace(case, outputs=tuple(other for other in case.outputs if other != name))
    single = {node.output[0] for node in nodes if len(node.output) == 1}
    for name in reversed(computed):
        if name in single and name not in case.outputs:
            yield replace(case, fed=case.fed | {name})
