"""Puts errors into words, as `runtime.execution.failures` does for Python. A message is a buffer with a C string."""

from __future__ import annotations

from jitort.aot.export.native.libc import snprintf, strlen
from jitort.aot.export.native.structs import Failure, Model, Shown, Text
from jitort.codegen.driver.interpreter import word
from jitort.codegen.llvm.translator import address_named
from jitort.ir.compiled.abi import ERROR_BITS, MOST_SHOWN, Run, Status, Value
from jitort.ir.compiled.script import HEADER, Op
from jitort.ir.compiled.structs import Words
from jitort.ir.dtypes import BY_CODE
from jitort.ir.errors import Fail, InvalidArgument

MESSAGE_BYTES = 8192
FAIL, INVALID_ARGUMENT = Fail.code, InvalidArgument.code
NO_MEMORY = b"Cannot allocate memory"

_LAST_TYPE = max(BY_CODE)


def the_model() -> Model:
    return Model(address_named("model"))


def say(message: int, format: Text, first: object = 0, second: object = 0, third: object = 0) -> None:
    """Appends as much as fits."""
    length = strlen(message)
    snprintf(message + length, MESSAGE_BYTES - length, format, first, second, third)


def say_shape(message: int, shape: Words, rank: int, without: int = -1) -> None:
    say(message, b"[")
    for axis in range(rank):
        if axis != without:
            say(message, b", %ld" if axis > (without == 0) else b"%ld", shape[axis])
    say(message, b"]")


def say_type(message: int, type: int) -> None:
    if type > 0 and type <= _LAST_TYPE and the_model().types[type]:
        say(message, b"%s", the_model().types[type])
    else:
        say(message, b"(type %ld)", type)


def say_value(message: int, value: Value, without: int = -1) -> None:
    say_type(message, value.type)
    say_shape(message, value.shape, value.rank, without)


def say_failure(message: int, run: Run, status: int) -> int:
    """Why the driver has stopped. It gives the error's code."""
    op, at, values = run.instruction[0], run.instruction[HEADER:], run.frame.values
    failure = failure_at(run.instruction, run.detail & (1 << ERROR_BITS) - 1 if op == Op.KERNEL else 0)
    if op == Op.ALLOCATE and values[at[0]]:
        say_allocation(message, failure, values[at[0]])
    elif status == Status.OUT_OF_MEMORY:
        say(message, NO_MEMORY)
    elif not failure:
        say(message, b"A shape is too large for any memory: one of its sizes overflows 64 bits")
    else:
        say_phrases(message, run, failure)
        if op == Op.ITEM:
            say(message, b": a count of trips or a condition must have one element, and is ")
            say_value(message, values[at[1]])
            return INVALID_ARGUMENT
        if op == Op.PUT:
            say_stacking(message, values[at[0]], values[at[1]], at[2])
        return failure.code
    return FAIL


def failure_at(instruction: Words, number: int) -> Failure:
    failure = the_model().failures
    while failure and (failure.instruction != instruction or failure.number != number):
        failure = failure.next
    return failure


def say_phrases(message: int, run: Run, failure: Failure) -> None:
    phrase, detail = failure.phrases, run.detail >> ERROR_BITS
    while phrase:
        say(message, b"%s", phrase.text)
        if phrase.shown == Shown.OPERAND:
            say(message, b"%ld", word(run.frame, phrase.operand))
        elif phrase.shown == Shown.DETAIL:
            say(message, b"%ld", detail)
            if abs(detail) == MOST_SHOWN:
                say(message, b" or more" if detail > 0 else b" or less")
        phrase = phrase.next


def say_allocation(message: int, failure: Failure, value: Value) -> None:
    least = 0
    for axis in range(value.rank):
        least = min(least, value.shape[axis])
    if least < 0:
        say(message, b"The shape ")
        say_shape(message, value.shape, value.rank)
        say(message, b" of %s has a negative dimension", failure.phrases.text)
    else:
        say(message, b"Cannot allocate memory for %s: its shape ", failure.phrases.text)
        say_shape(message, value.shape, value.rank)
        say(message, b" is too large")


def say_stacking(message: int, stack: Value, row: Value, axis: int) -> None:
    if stack:
        say(message, b": a scan output changes its shape from ")
        say_value(message, stack, axis + stack.rank if axis < 0 else axis)
        say(message, b" to ")
        say_value(message, row)
    else:
        say(message, b": ")
        say_value(message, row)
        say(message, b" cannot be stacked along the axis %ld", axis)
