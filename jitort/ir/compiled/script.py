"""A stage's script: a list of words, in which an instruction is its opcode, its length, and its operands.

The *head* of a script, up to ACCEPT, only looks at the arguments: it tests the guards and works out every size. The
rest allocates, calls kernels, and passes values on.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import chain, repeat
from typing import Any

HEADER = 2  # words before the operands
ENCODE, DECODE = -1, -2  # in place of a host step: turn tensors of strings into numbers for the kernels, and back


class Relation(IntEnum):
    """To zero."""

    AT_LEAST = 0
    EQUAL = 1
    UNEQUAL = 2


RELATIONS = {">=": Relation.AT_LEAST, "==": Relation.EQUAL, "!=": Relation.UNEQUAL}


class Op(IntEnum):
    """`operands` has a letter for each, and the last may repeat.

    v   a value of the frame, or -1 for none
    w   a word of the frame, or if it is negative a constant, which lies that far before the script
    n   a plain number
    j   the distance to another instruction
    """

    operands: str

    def __new__(cls, operands: str) -> Op:
        member = int.__new__(cls, len(cls.__members__))
        member._value_, member.operands = len(cls.__members__), operands
        return member

    BEGIN = "nnn"  # how many values, words and spare words the frame needs
    EXPECT = "vnn"  # a type and a shape, with -1 for any size. Otherwise the next stage is tried.
    DIMENSION = "wvn"
    ELEMENT = "wvn"  # a float by its bits. If there is no such element, the next stage is tried.
    THREADS = "w"
    WANTED = "wnn"  # 1 or 0: whether an output of a mask is, which is given as for SKIP
    SUM = "wn"  # of terms, each a count, a coefficient and as many words. Past 64 bits it saturates.
    QUOTIENT = "www"  # rounded down, with a divisor of at least 1. It fails on a number that may be saturated.
    MINIMUM = "www"
    MAXIMUM = "www"
    GUARD = "nw"  # a Relation. If it fails, the next stage is tried.
    ASSERT = "nw"  # If it fails, so does the run.
    ACCEPT = "w"  # with a workspace of so many bytes

    ALLOCATE = "vnnw"  # a type, the output that it is or -1, and a shape
    ALIAS = "vnnvw"  # the same, in another value's memory
    ADDRESS = "wv"
    BLOCK = "ww"  # the address of an offset in the workspace
    FUNCTIONS = "w"
    ENTROPY = "www"  # the address of the other two, which get the seed and the number of the stream
    KERNEL = "wwwwww"  # function, tasks, work, scratch, its stride, and arguments

    SKIP = "jnn"  # unless an output is wanted: the first word of a mask over them, and its words
    TEST = "jwww"  # Leave a loop, unless its counter is below its trips and the last word is not 0.
    NEXT = "jw"  # Count a trip, and go back.
    SET = "ww"
    SWAP = "ww"
    BYTE = "ww"  # at that address

    ITEM = "wv"  # its only element
    SCALAR = "vnnw"  # a tensor of one element, of a type and a rank
    MOVE = "vv"
    TAKE = "vvnw"  # one position along an axis
    PUT = "vvnww"  # the reverse, into a stack of that length. Along the first axis the length may grow.
    CALL = "wvv"  # a graph's Dispatch, where its outputs begin, and arguments
    OUTPUT = "nv"
    CONTINUE = "wv"  # with the next stage: a Dispatch, and arguments
    RETURN = ""

    # The host carries these out.
    HOST = "nnv"  # a host step's number, how many inputs it has, those, and its outputs
    GROW = "vvnw"  # An input and the array that it lies in move, unless that is longer along the axis than this.


def instructions(script: Sequence[int]) -> Iterator[tuple[int, Op, Sequence[int]]]:
    """Each with its line, which is its position."""
    line = 0
    while line < len(script):
        yield line, OPS[script[line]], script[line + HEADER : line + script[line + 1]]
        line += script[line + 1]


def listing(script: Sequence[int], constants: Mapping[int, int | str], notes: Mapping[int, str]) -> str:
    """The script for people. `notes` are by line."""

    def word(operand: int) -> str:
        return f"w{operand}" if operand >= 0 else str(constants[operand])

    def spell(line: int, op: Op, operands: Sequence[int]) -> str:
        if op is Op.SUM:
            return f"{word(operands[0])} = {' + '.join('*'.join(term) for term in terms(operands[1:])) or 0}"
        if op in (Op.GUARD, Op.ASSERT):
            return f"{word(operands[1])} {list(RELATIONS)[operands[0]]} 0"
        forms: dict[str, Any] = {"w": word, "v": "v{}".format, "n": str, "j": lambda distance: f"to {line + distance}"}
        return ", ".join(forms[kind](n) for kind, n in zip(chain(op.operands, repeat(op.operands[-1:])), operands))

    def terms(operands: Sequence[int]) -> Iterator[list[str]]:
        while operands:
            count, coefficient = operands[:2]
            yield [str(coefficient)] * (coefficient != 1 or not count) + [*map(word, operands[2 : 2 + count])]
            operands = operands[2 + count :]

    lines = []
    for line, op, operands in instructions(script):
        note = f"  # {notes[line]}" if line in notes else ""
        lines.append(f"{line:4} {op.name.lower():9} {spell(line, op, operands)}".rstrip() + note)
    return "\n".join(lines) + "\n"


OPS = list(Op)
