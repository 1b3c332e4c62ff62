"""IOBinding: inputs and outputs that stay in the caller's buffers from run to run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from jitort.ir.compiled.signature import Signature
from jitort.ir.compiled.stage import Alias
from jitort.ir.errors import Error, NeedsCopy
from jitort.runtime.execution.executor import unshared
from jitort.runtime.memory.addresses import address_of
from jitort.runtime.options import RunOptions
from jitort.runtime.session.runner import Runner
from jitort.runtime.values.devices import OrtDevice, require_cpu
from jitort.runtime.values.ort_value import OrtValue, OrtValueVector, PackedTensor, tensor_at, wrap_output


class _Session(Protocol):
    _signature: Signature


class OutputWriter:
    """Has kernels write outputs into the caller's buffers, where that is safe. The caller copies the others."""

    def __init__(self) -> None:
        self._must_copy = False

    def run(
        self,
        runner: Runner,
        options: RunOptions | None,
        inputs: dict[str, Any],
        names: list[str],
        buffers: dict[str, np.ndarray],
    ) -> tuple[list[Any], tuple[Alias, ...]]:
        """The results, and the inputs that the run was free to write over."""
        twins = {} if self._must_copy else _twins(buffers, inputs)
        apart = _apart(buffers, [value for name, value in inputs.items() if name not in twins])
        aliases = tuple(Alias(input, output) for input, output in twins.items() if output in apart)
        feed = inputs | {alias.input: apart.pop(alias.output) for alias in aliases}
        try:
            return runner.run(runner.executor.under(options, destinations=apart), names, feed, aliases), aliases
        except NeedsCopy:
            self._must_copy = True
            return self.run(runner, options, inputs, names, buffers)


class IOBinding:
    def __init__(self, session: _Session) -> None:
        signature = session._signature
        self._input_names = {value.name for value in signature.inputs + signature.overridable}
        self._output_types = {value.name: value.type for value in signature.outputs}
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue | None] = {}  # None until a run has allocated it
        self._writer = OutputWriter()

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """Later writes to the array are seen by later runs."""
        _require_known("input", name, self._input_names)
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        # Packed elements are unpacked by each run, which so sees later writes.
        self.bind_cpu_input(name, ortvalue if _holds_packed(ortvalue) else ortvalue.value())

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        """The caller keeps the memory at `buffer_ptr` alive for as long as it is bound."""
        require_cpu(device_type)
        self.bind_ortvalue_input(name, tensor_at(name, buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, the next run allocates the output, and later runs write to the same memory."""
        require_cpu(device_type)
        _require_known("output", name, self._output_types)
        if buffer_ptr is None:
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise ValueError("`element_type` and `shape` are to be provided if pre-allocated memory is provided")
        else:
            self._outputs[name] = tensor_at(name, buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        _require_known("output", name, self._output_types)
        if ortvalue.is_tensor() and not _memory_of(ortvalue).flags.writeable:
            raise RuntimeError(f"The output {name!r} cannot be bound to a read-only array")
        self._outputs[name] = ortvalue

    def get_output_names(self) -> list[str]:
        return list(self._outputs)

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        return [value or OrtValue(None) for value in self._outputs.values()]

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        return OrtValueVector(self.get_outputs())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [unshared(value.value()) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """On a CPU there is nothing to wait for."""

    def synchronize_outputs(self) -> None:
        """On a CPU there is nothing to wait for."""

    @property
    def _iobinding(self) -> SessionIOBinding:
        """Programs reach for onnxruntime's native object by this name."""
        native = SessionIOBinding.__new__(SessionIOBinding)
        native.__dict__ = self.__dict__
        return native

    def _run(self, runner: Runner, options: RunOptions | None) -> None:
        if not self._outputs:
            raise RuntimeError("Error in execution: at least one output must be bound")
        bound = {name: value for name, value in self._outputs.items() if value and value.is_tensor()}
        buffers = {name: value.value() for name, value in bound.items()}
        direct = {name: buffer for name, buffer in buffers.items() if not _holds_packed(bound[name])}
        try:
            computed, _ = self._writer.run(runner, options, self._inputs, list(self._outputs), direct)
            results = dict(zip(self._outputs, computed))
        except (Error, ValueError) as error:
            raise RuntimeError(f"Error in execution: {error}") from error
        for name, buffer in buffers.items():
            if _describe(results[name]) != _describe(buffer):
                raise RuntimeError(
                    f"Error in execution: the output {name!r} is {_describe(results[name])}, "
                    f"and is bound to {_describe(buffer)}"
                )
        for name, result in results.items():
            if name not in buffers:
                self._outputs[name] = wrap_output(result, self._output_types[name])
            elif name not in direct:
                bound[name].update_inplace(result)
            elif result is not buffers[name]:
                buffers[name][...] = result


class SessionIOBinding(IOBinding):
    """The form of onnxruntime's native class, in which one OrtDevice stands for a device's type and number."""

    def bind_input(self, name: str, value_or_device: Any, *memory: Any) -> None:  # type: ignore[override]
        if memory:
            super().bind_input(name, value_or_device, 0, *memory)
        else:
            self.bind_cpu_input(name, value_or_device)

    def bind_output(self, name: str, device: OrtDevice, *memory: Any) -> None:  # type: ignore[override]
        require_cpu(device)
        super().bind_output(name, "cpu", 0, *memory)

    def get_outputs(self) -> OrtValueVector:
        return OrtValueVector(super().get_outputs())


def _holds_packed(value: OrtValue) -> bool:
    return isinstance(value._content, PackedTensor)


def _memory_of(value: OrtValue) -> np.ndarray:
    return value._content.memory if _holds_packed(value) else value._content


def _describe(value: Any) -> tuple[Any, ...]:
    return (value.dtype, value.shape) if isinstance(value, np.ndarray) else (type(value),)


def _require_known(role: str, name: str, known: Iterable[str]) -> None:
    if name not in known:
        raise RuntimeError(f"Cannot bind the {role} {name!r}: the model's {role}s are {sorted(known)}")


def _twins(buffers: dict[str, np.ndarray], inputs: dict[str, Any]) -> dict[str, str]:
    """For each input that is bound to the very array of an output, that output. No output comes twice."""
    outputs = {
        (address_of(buffer), buffer.shape, buffer.dtype): name
        for name, buffer in buffers.items()
        if buffer.size and buffer.dtype != object
    }
    return {
        name: output
        for name, array in inputs.items()
        if isinstance(array, np.ndarray) and array.flags.c_contiguous
        if (output := outputs.pop((address_of(array), array.shape, array.dtype), None))
    }


def _apart(buffers: dict[str, np.ndarray], inputs: Iterable[Any]) -> dict[str, np.ndarray]:
    """The buffers that kernels may write to directly. They count on no output overlapping another array."""
    spans = [(address_of(buffer), buffer.nbytes, name) for name, buffer in buffers.items()]
    spans += [(address_of(array), array.nbytes, "") for array in _read_in_place(inputs)]
    overlapping, reach, farthest = set(), 0, ""
    for start, size, name in sorted(spans):
        if size and start < reach:
            overlapping |= {name, farthest}
        if start + size > reach:
            reach, farthest = start + size, name
    return {name: buffer for name, buffer in buffers.items() if name not in overlapping}


def _read_in_place(values: Iterable[Any]) -> Iterator[np.ndarray]:
    for value in values:
        content = value._content if isinstance(value, OrtValue) else value
        if isinstance(content, list):
            yield from _read_in_place(content)
        elif isinstance(content, np.ndarray) and content.flags.c_contiguous:
            yield content
