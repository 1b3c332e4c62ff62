"""Compiles a user's scalar function with numba, behind an entry point that reports an exception and prints nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import callconv
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from jitort.ir import dtypes
from jitort.ir.errors import InvalidArgument
from jitort.ir.program import ScalarSignature


class _DivisionAsInOnnx(callconv.PythonErrorModel):
    """Dividing by zero raises for integers, which have no infinity. numba tells them apart only by its message."""

    def fp_zero_division(self, builder: ir.IRBuilder, exc_args: Any = None, loc: Any = None) -> bool:
        return "integer" in str(exc_args) and super().fp_zero_division(builder, exc_args, loc)


callconv.error_models["jitort"] = _DivisionAsInOnnx
_OPTIONS = {"nopython": True, "error_model": "jitort", "boundscheck": True}


class ScalarFunction:
    """The code at `address` returns `{result, i1 raised}`. It lives as long as this object."""

    def __init__(self, operator: str, signature: ScalarSignature, function: Callable[..., Any]) -> None:
        names = [signature.output, *signature.inputs, *[kind for _, kind, _ in signature.attributes]]
        result, *parameters = [numba.from_dtype(dtypes.BY_NAME[name].numpy) for name in names]
        self._dispatcher = CPUDispatcher(function, targetoptions=dict(_OPTIONS))
        with global_compiler_lock:
            try:
                compiled: Any = self._dispatcher.get_compile_result(result(*parameters))
            except numba.core.errors.NumbaError as error:
                raise InvalidArgument(f"numba cannot compile the operator {operator}: {error}") from None
            name = f"jitort.{compiled.fndesc.mangled_name}"
            self._library = compiled.target_context.codegen().create_library(name)
            self._library.add_linking_library(compiled.library)
            module = self._library.create_ir_module(name)
            _write_entry(module, name, compiled)
            self._library.add_ir_module(module)
            self.address: int = self._library.get_pointer_to_function(name)


def _slot(kind: ir.Type) -> ir.Type:
    """Kernels give each argument on the stack eight bytes, where Apple's convention would pack narrower ones."""
    return ir.IntType(64) if isinstance(kind, ir.IntType) else ir.DoubleType()


def _in_slot(builder: ir.IRBuilder, slot: ir.Value, kind: ir.Type) -> ir.Value:
    if isinstance(kind, ir.FloatType):
        return builder.bitcast(builder.trunc(builder.bitcast(slot, ir.IntType(64)), ir.IntType(32)), kind)
    return builder.trunc(slot, kind) if isinstance(kind, ir.IntType) else slot


def _write_entry(module: ir.Module, name: str, compiled: Any) -> None:
    context, signature = compiled.target_context, compiled.signature
    result, *parameters = [context.data_model_manager[each] for each in (signature.return_type, *signature.args)]
    pair = ir.LiteralStructType([result.get_data_type(), ir.IntType(1)])
    entry = ir.Function(module, ir.FunctionType(pair, [_slot(each.get_data_type()) for each in parameters]), name)
    builder = ir.IRBuilder(entry.append_basic_block())
    arguments = [
        each.from_data(builder, _in_slot(builder, slot, each.get_data_type()))
        for each, slot in zip(parameters, entry.args)
    ]
    status, value = context.call_internal_no_propagate(builder, compiled.fndesc, signature, arguments)
    with builder.if_then(status.is_error, likely=False):
        # numba frees an exception's arguments only as it hands them to Python.
        python = context.get_python_api(builder)
        state = python.gil_ensure()
        context.call_conv.raise_error(builder, python, status)
        python.err_clear()
        python.gil_release(state)
    returned = builder.insert_value(pair(None), result.as_data(builder, value), 0)
    builder.ret(builder.insert_value(returned, status.is_error, 1))
