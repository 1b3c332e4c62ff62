"""The runs that native code leaves to Python, and bindings."""

from __future__ import annotations

import ctypes
from ctypes import c_int64
from typing import Any

from jitort.capi import layout
from jitort.capi.core import NATIVE, function_at
from jitort.capi.functions.options import run_options_of
from jitort.capi.functions.sessions import Session, session_of
from jitort.capi.handles import Owned, drop, handles_at, hold, new_handle, object_of
from jitort.capi.layout import OVERLAPS, Allocator, Call, Form, IoBinding, Kind, RunOptions, Value
from jitort.capi.memory import Texts, copy_out, copy_out_words, strings_at, texts_at
from jitort.capi.table import SLOT_OF, stub_name
from jitort.capi.values import Container, content_of, new_value, shape_of, write_into
from jitort.ir import dtypes
from jitort.ir.compiled.structs import Words
from jitort.ir.errors import Fail, InvalidArgument
from jitort.ir.layouts.packing import is_packed
from jitort.runtime.session.background import run_later
from jitort.runtime.session.request import Request, check_known
from jitort.runtime.values.feeds import split_type

_twin_of = function_at(NATIVE["twin_of"], 2)
_native_run = function_at(NATIVE[stub_name(SLOT_OF["Run"])], 8)
_RunCallback = ctypes.CFUNCTYPE(None, c_int64, c_int64, c_int64, c_int64)


def Run(session: Session, options: RunOptions, *arrays: int) -> None:
    fields = "input_names", "inputs", "input_count", "output_names", "output_count", "outputs"
    _run(session, options, Call.new(**dict(zip(fields, arrays))))


def RunWithBinding(session: Session, options: RunOptions, binding: IoBinding) -> None:
    _run(session, options, binding.call)


def RunAsync(
    session: Session,
    options: RunOptions,
    input_names: int,
    inputs: int,
    input_count: int,
    output_names: int,
    output_count: int,
    outputs: int,
    callback: int,
    argument: int,
) -> None:
    """The names are copied and the handles held, so only the array of outputs must outlast this call."""
    values = handles_at(inputs, input_count, Kind.Value, "inputs")
    held = [Owned(layout.Handle(hold(each))) for each in (session.handle.address, options.address, *values)]
    texts = Texts()
    fed = texts.array(texts_at(input_names, input_count, "input names"))
    asked = texts.array(texts_at(output_names, output_count, "output names"))
    arguments = session.handle, options, fed, Words.new(values), input_count, asked, output_count, outputs

    def run(_kept: Any = (held, texts)) -> list[Any]:
        status = _native_run(*arguments)
        held.clear()  # The callback may release the session.
        _RunCallback(callback)(argument, outputs, 0 if status else output_count, status)
        return []

    run_later(run, lambda *_: None, None)


def _run(session: Session, options: RunOptions, call: Call) -> None:
    input_names = texts_at(call.input_names.address, call.input_count, "input names")
    names = texts_at(call.output_names.address, call.output_count, "output names")
    inputs = [*map(Value, handles_at(call.inputs.address, call.input_count, Kind.Value, "inputs"))]
    outputs = [*map(Value, handles_at(call.outputs.address, call.output_count, Kind.Value, "outputs", True))]
    if not names:
        raise InvalidArgument("At least one output should be requested")
    check_known("input", input_names, session._signature.inputs + session._signature.overridable)
    _check_containers(session, input_names, inputs)
    feed = dict(zip(input_names, map(content_of, inputs)))
    buffers = {name: content_of(value) for name, value in zip(names, outputs) if value and _is_plain(value)}
    twins = [_twin_of(call.address, position) for position in range(len(names))]
    try:
        run_options = run_options_of(options) if options else None
        results, aliases = session.writer.run(session._runner, run_options, feed, names, buffers)
    except ValueError as error:  # An input is missing.
        raise Fail(str(error)) from None
    finally:
        session.plans.update()
    _deliver(session, call, names, results)
    executor = session._executor
    if executor.profile or executor.arenas.is_controlled or (options and options.needs_python) or OVERLAPS in twins:
        return
    if all(map(_is_plain, [*inputs, *call.outputs.first(len(names))])):
        request = session._runner.request(names, feed, aliases)
        is_plain = type(request) is Request and request.is_plain and len(request.entry.arguments) == len(inputs)
        if is_plain and session.plans.add(request, input_names, names, twins):
            executor.arenas.shrink()  # Native runs have workspaces of their own.


def _check_containers(session: Session, names: list[str], values: list[Value]) -> None:
    """A session takes them for Python's lists and dicts, which it converts to whatever the model needs."""
    for name, value in zip(names, values):
        if value.form in (Form.SEQUENCE, Form.MAP) and not value.is_empty:
            infos, given = session._signature.inputs + session._signature.overridable, object_of(value).type
            declared = next(info.type for info in infos if info.name == name)
            declared = split_type(declared)[1] if declared.startswith("optional(") else declared
            known, other = sorted((given.partition("()")[0], declared.partition("()")[0]), key=len)
            if not other.startswith(known):  # Either may leave its innermost type open, as in `seq()`.
                raise InvalidArgument(f"The input {name!r} must be a {declared}, and is a {given}")


def _deliver(session: Session, call: Call, names: list[str], results: list[Any]) -> None:
    """Nothing is handed over unless all can be."""
    declared = {info.name: info.type for info in session._signature.outputs}
    made = [Owned(new_value(result, declared[name])) for name, result in zip(names, results)]
    given = call.outputs.first(len(names))
    for position, (name, new, old) in enumerate(zip(names, made, given)):
        is_replaceable = call.are_replaceable and call.are_replaceable[position]
        if old and not is_replaceable and _describe(old) != _describe(new.handle):
            raise InvalidArgument(f"The output {name!r} is {_describe(new.handle)}, and is given {_describe(old)}")
    for position, (result, new, old) in enumerate(zip(results, made, given)):
        if old and old.form == Form.TENSOR and _describe(old) == _describe(new.handle):
            if not old.is_empty and (not old.data or old.data != new.handle.data):
                write_into(old, result)
        elif old and not (call.are_replaceable and call.are_replaceable[position]):
            vars(object_of(old)).update(vars(object_of(new.handle)))
        else:
            call.outputs[position] = hold(new.address)
            drop(old.address)


def _is_plain(value: Value) -> bool:
    """Whether kernels can use its memory as it is."""
    if value.form != Form.TENSOR or value.is_empty:
        return False
    return value.type != dtypes.STRING.code and not is_packed(dtypes.BY_CODE[value.type])


def _describe(value: Value) -> str:
    if isinstance(container := object_of(value), Container):
        return f"{'no' if value.is_empty else 'a'} {container.type}"
    return f"a {Form(value.form).name.lower()}({dtypes.BY_CODE[value.type]}) of shape {list(shape_of(value))}"


def CreateIoBinding(session: Session) -> IoBinding:
    signature = session._signature
    inputs, outputs = [0] * len(signature.inputs + signature.overridable), [0] * len(signature.outputs)
    lists = {"input_names": inputs, "inputs": inputs, "output_names": outputs, "outputs": outputs}
    call = Call.new(are_replaceable=Words.new(outputs), **{name: Words.new(zeros) for name, zeros in lists.items()})
    return new_handle(IoBinding, Kind.IoBinding, call, session=hold(session.handle.address), call=call)


def BindInput(binding: IoBinding, name: str, value: object) -> None:
    """Native code has bound it, unless the name is unknown. So too for outputs."""
    signature = session_of(binding.session)._signature
    check_known("input", [name], signature.inputs + signature.overridable)


def BindOutput(binding: IoBinding, name: str, value: object) -> None:
    check_known("output", [name], session_of(binding.session)._signature.outputs)


BindOutputToDevice = BindOutput


def GetBoundOutputNames(binding: IoBinding, allocator: Allocator) -> tuple[int, int, int]:
    names = strings_at(binding.call.output_names.address, binding.call.output_count, "names")
    return copy_out(allocator, b"".join(names)), copy_out_words(allocator, [*map(len, names)]), len(names)
