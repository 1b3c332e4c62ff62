"""From a routine's name to its loops."""

from __future__ import annotations

from collections.abc import Iterator

from jitort.codegen.schedules.routines import most_streams, name_of
from jitort.codegen.schedules.routines.plain import Writer
from jitort.codegen.schedules.routines.runs import RunWriter
from jitort.codegen.schedules.tiles import RunTile, Tile
from jitort.ir import dtypes
from jitort.ir.dtypes import FLOAT32, INT32
from jitort.ir.layouts.runs import Runs
from jitort.ir.loops import Builder, Routine
from jitort.ir.target import Target


def common_routines(target: Target) -> Iterator[str]:
    """The names of those that are worth building beforehand."""
    kinds = [(FLOAT32, "fma"), (INT32, "dot_quads" if target.multiplies_bytes else "dot_pairs")]
    kinds += [(INT32, "dot_pairs")] * (target.multiplies_bytes and not target.dots_bytes)
    for dtype, multiply_add in kinds:
        for vectors in range(1, 5 if target.registers >= 32 else 4):
            tile = Tile(Builder(), target, vectors * target.lanes(dtype), dtype, multiply_add)
            yield name_of(tile, "tile")
            if multiply_add == "dot_quads" and not target.dots_bytes:
                yield name_of(tile, "masked")
            elif multiply_add != "dot_pairs":
                yield from (name_of(tile, f"row{streams}") for streams in range(2, most_streams(tile, target) + 1))


def build_routine(name: str, target: Target) -> Routine:
    kind, multiply_add, dtype, width = name.split(".")
    if multiply_add.startswith("runs"):
        bits, words, has_zeros = map(int, multiply_add.split("_")[1:])
        writer: Writer = RunWriter(RunTile(Builder(), target, int(width), Runs(bits, words, bool(has_zeros))))
    else:
        writer = Writer(Tile(Builder(), target, int(width), dtypes.BY_NAME[dtype], multiply_add))
    if kind.startswith("row"):
        writer.row(int(kind.removeprefix("row")))
    else:
        writer.tiles(is_masked=kind == "masked")
    return Routine(tuple(writer.parameters), writer.b.block)
