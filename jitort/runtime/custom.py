"""Operators that a user registers: Python functions on arrays, scalar ones that numba compiles, and native ones."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from jitort.ir import dtypes
from jitort.ir.compiled.stage import HostStep
from jitort.ir.dtypes import STRING, DType
from jitort.ir.errors import Fail, InvalidArgument
from jitort.ir.program import CustomDeclaration, ScalarSignature
from jitort.runtime.logs import Log

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from jitort.runtime.scalar_function import ScalarFunction

ShapeRule = Callable[..., Sequence[Sequence[int | None]]]


@dataclass(repr=False, eq=False)
class ArrayOperator:
    declaration: CustomDeclaration
    function: Callable[..., Any]
    output_shapes: ShapeRule
    output_types: tuple[str, ...]

    def run(self, step: HostStep, inputs: list[Any]) -> list[np.ndarray]:
        if not all(value is None or isinstance(value, np.ndarray) for value in inputs):
            raise InvalidArgument(f"{step.place}: the inputs of a custom operator must be tensors")
        if any(step.outputs[len(self.output_types) :]):
            raise Fail(f"{step.place}: {len(step.outputs)} outputs are asked for, of {len(self.output_types)}")
        try:
            shapes = self.output_shapes(*[None if x is None else x.shape for x in inputs], **step.attributes)
            shapes = [tuple(shape) for shape in shapes]
        except Exception as error:
            raise Fail(f"{step.place}: its shape rule gave no list of shapes: {error!r}") from error
        try:
            results = self.function(*map(_read_only, inputs), **step.attributes)
        except Exception as error:
            raise Fail(f"{step.place}: its function raised {error!r}") from error
        results = results if isinstance(results, tuple) else (results,)
        if not len(results) == len(shapes) == len(self.output_types):
            counts = f"{len(results)} results, {len(shapes)} shapes and {len(self.output_types)} output types"
            raise Fail(f"{step.place}: there are {counts}")
        expected = enumerate(zip(results, shapes, self.output_types))
        return [_checked(f"{step.place}: the result {n}", *each) for n, each in expected]


@dataclass(repr=False, eq=False)
class ScalarOperator:
    declaration: CustomDeclaration
    function: Callable[..., Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return ScalarOperator, (self.declaration, self.function)  # Machine code stays in its process.

    @cached_property
    def compiled(self) -> ScalarFunction:
        from jitort.runtime.scalar_function import ScalarFunction  # numba is slow to import.

        assert self.declaration.scalar is not None
        return ScalarFunction(self.declaration.operator, self.declaration.scalar, self.function)


class HostOperator(Protocol):
    def run(self, step: HostStep, inputs: list[Any]) -> list[Any]: ...


class NativeNode(NamedTuple):
    """A node of a native operator, with what only the model knows of it."""

    step: HostStep
    name: str
    version: int  # 0 if it is not known
    constants: Mapping[str, Callable[[], np.ndarray]]  # those of its inputs, by name


class NativeKernels(HostOperator, Protocol):
    def prepare(self, node: NativeNode) -> None: ...


@dataclass(repr=False, eq=False)
class NativeOperator:
    """One that came through the C API. `start` gives what runs it in one session."""

    declaration: CustomDeclaration
    definitions: tuple[int, ...]  # the address of an OrtCustomOp for each combination of types
    start: Callable[[NativeOperator, Log, Mapping[str, str]], NativeKernels]
    library: str  # its path, if it came from one


CustomOperator = ArrayOperator | ScalarOperator | NativeOperator


class CustomOperators:
    """Those of one session."""

    def __init__(self, operators: Iterable[CustomOperator], log: Log, config: Mapping[str, str]) -> None:
        self._operators = tuple(operators)
        named = {each.declaration.operator: each for each in self._operators}
        self.native = {name: it.start(it, log, config) for name, it in named.items() if isinstance(it, NativeOperator)}
        self.on_host: dict[str, HostOperator] = {**self.native}
        self.on_host |= {name: each for name, each in named.items() if isinstance(each, ArrayOperator)}
        addresses = [each.compiled.address if isinstance(each, ScalarOperator) else 0 for each in self._operators]
        self.addresses = np.array(addresses, np.int64)  # the value of the input FUNCTIONS


def array_operator(
    domain: str, name: str, function: Callable[..., Any], output_shapes: ShapeRule, output_types: Sequence[DTypeLike]
) -> ArrayOperator:
    if not callable(function) or not callable(output_shapes):
        raise TypeError("A custom operator's function and its shape rule must be callable")
    types = tuple(_element_type(each).name for each in output_types)
    return ArrayOperator(CustomDeclaration(_full_name(domain, name)), function, output_shapes, types)


def scalar_operator(
    domain: str, name: str, function: Callable[..., Any], input_types: Sequence[DTypeLike], output_type: DTypeLike
) -> ScalarOperator:
    function = getattr(function, "py_func", function)  # One that is already under `numba.njit`.
    if not inspect.isfunction(function):
        raise TypeError(f"A scalar operator must be a plain function, and is a {type(function).__name__}")
    output, *inputs = types = [_element_type(each) for each in (output_type, *input_types)]
    if refused := [dtype for dtype in types if dtype is not dtype.wide]:
        raise InvalidArgument(f"A scalar operator cannot take or give the type {refused[0]}")
    parameters = list(inspect.signature(function).parameters.values())
    if not 0 < len(inputs) <= len(parameters) or any(p.kind is not p.POSITIONAL_OR_KEYWORD for p in parameters):
        raise InvalidArgument(
            f"The function of {name} must have a plain parameter for each of its inputs, of which there is at least one"
        )
    attributes = tuple(map(_attribute, parameters[len(inputs) :]))
    signature = ScalarSignature(tuple(dtype.name for dtype in inputs), output.name, attributes)
    return ScalarOperator(CustomDeclaration(_full_name(domain, name), signature), function)


def _attribute(parameter: inspect.Parameter) -> tuple[str, str, float | None]:
    default = None if parameter.default is parameter.empty else parameter.default
    if not isinstance(default, int | float | None):
        raise InvalidArgument(f"The attribute {parameter.name!r} of a scalar operator must be an int or a float")
    return parameter.name, "int64" if parameter.annotation in (int, "int") else "double", default


def _full_name(domain: str, name: str) -> str:
    if not isinstance(domain, str) or not isinstance(name, str):
        raise TypeError(f"An operator's domain and name must be strings, and are {domain!r} and {name!r}")
    if not domain or not name or f"{domain}.".startswith("ai.onnx."):
        raise InvalidArgument(f"A custom operator needs a name and a domain of its own, and has {name!r} in {domain!r}")
    return f"{domain}.{name}"


def _element_type(given: DTypeLike) -> DType:
    dtype = np.dtype(given)
    found = STRING if dtype.kind == "U" else dtypes.from_numpy(dtype)
    if found is None:
        raise InvalidArgument(f"ONNX has no element type for {dtype}")
    return found


def _read_only(array: np.ndarray | None) -> np.ndarray | None:
    if array is not None:
        array = array.view()
        array.flags.writeable = False
    return array


def _checked(what: str, result: Any, shape: tuple[int | None, ...], type_name: str) -> np.ndarray:
    """A copy, as the function may keep its array and write to it again."""
    if not isinstance(result, np.ndarray | np.generic):
        raise Fail(f"{what} must be an array, and is a {type(result).__name__}")
    array = np.array(result, object if result.dtype.kind == "U" else None, order="C")
    if dtypes.from_numpy(array.dtype) is not dtypes.BY_NAME[type_name]:
        raise Fail(f"{what} has the type {array.dtype}, and is registered as {dtypes.BY_NAME[type_name].numpy}")
    if array.ndim != len(shape) or any(size not in (None, actual) for size, actual in zip(shape, array.shape)):
        raise Fail(f"{what} has the shape {list(array.shape)}, and the shape rule gives {list(shape)}")
    return array
