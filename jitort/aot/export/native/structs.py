"""The tables that describe an exported model, and the state of its library. A `next` of 0 ends a list."""

from __future__ import annotations

from enum import IntEnum
from typing import TypeAlias

from jitort.ir.compiled.abi import Dispatch, Pool, Run, Values
from jitort.ir.compiled.structs import Struct, Words

Text: TypeAlias = int | bytes  # a C string

MOST_RANK = 8
PATH_BYTES = 4096
SPAN_BYTES = 1 << 20  # of weights, with one checksum


class Model(Struct):
    inputs: Input
    input_count: int
    output_count: int
    numbers: Words  # the driver's, for each output; a model may list one twice
    programs: Program  # the best first
    has_feature: int  # the function that asks the processor
    failures: Failure
    types: Words  # their names, by ONNX's number
    weights_name: Text
    weights_bytes: int
    spins: int  # as in a Pool
    flushes: int


class Input(Struct):
    next: Input
    name: Text
    type: int
    rank: int  # -1 for any
    shape: Words  # with -1 for any size
    declared: Text


class Program(Struct):
    """The stages for one target."""

    next: Program
    target: Text
    features: Feature
    dispatch: Dispatch
    places: (
        Words  # pairs: the address of a word that a script reads a weight's address from, and its offset in the file
    )
    place_count: int
    spans: Words  # pairs: an offset in the file, and the checksum of the span that starts there
    span_count: int


class Question(Struct):
    """A leaf of x86's CPUID, or a word of Linux's auxiliary vector."""

    leaf: int
    subleaf: int
    bound: Question  # Its EAX is the last leaf or subleaf that exists.
    is_answered: int
    low: int  # EAX and EBX
    high: int  # ECX and EDX


class Feature(Struct):
    next: Feature
    name: Text
    question: Question
    bit: int  # of the answer
    state: int  # the bits of XCR0 that it needs
    saving: Feature  # whether XCR0 can be read


class Failure(Struct):
    """What an instruction says when it fails: all of the message, or the subject that it is about."""

    next: Failure
    instruction: Words
    number: int  # among a kernel's errors
    code: int
    phrases: Phrase


class Shown(IntEnum):
    NOTHING = 0
    OPERAND = 1
    DETAIL = 2  # the number in a kernel's status


class Phrase(Struct):
    """Some text, and then perhaps a number."""

    next: Phrase
    text: Text
    shown: int
    operand: int


class Library(Struct):
    """What its sessions share, under the lock."""

    sessions: int
    program: Program
    weights: int
    has_key: int
    key: int  # of each thread's message about its last failure to open
    has_starved: int  # whether there was once no memory for such a message


class Tensor(Struct):
    """The header's `jitort_tensor`. Its shape goes on for MOST_RANK words."""

    data: int
    type_and_rank: int
    shape: int


class Workers(Struct):
    pool: Pool
    memory: int  # in which the pool lies
    threads: int  # the address of a semaphore and a handle for each
    started: int
    process: int  # that started them


class Session(Struct):
    run: Run
    workers: Workers
    workspace: int  # as it was allocated
    outputs: Values  # of the run at hand
    held: Values  # those of the last run that succeeded
    message: int
    is_running: int
    was_shared: int  # whether two threads have run it at once
