"""How large a model may be. Real ones stay far below these; past them, a small file could take hours or all memory."""

import sys

from jitort.ir import errors

MAX_NODES = 1_000_000  # in all graphs together, with functions inlined
MAX_FUNCTION_NODES = 250_000  # that one call of a model's own function expands to
MAX_FUNCTION_DEPTH = 128  # of calls within calls; onnxruntime stops at 100
MAX_SUBGRAPH_DEPTH = 128  # of branches and loop bodies within each other; onnxruntime stops at 100
MAX_RANK = 64  # of any tensor; numpy has no more dimensions
MAX_SPARSE_ELEMENTS = 2**31  # of a sparse tensor once it is dense

# A constant that takes more elements than these to work out is not refused, but computed in each run.
MAX_FOLDED = 2**31
MAX_FOLDED_FROM_LITTLE = 2**24  # unless it is within the next limit
MAX_FOLDED_GROWTH = 128  # times the weights that it is made from, which leaves room for unpacking and padding them


def check_subgraph_depth(depth: int) -> None:
    if depth > MAX_SUBGRAPH_DEPTH:
        raise errors.Fail(f"The model nests subgraphs deeper than the limit of {MAX_SUBGRAPH_DEPTH}")


def check_rank(rank: int, name: str) -> None:
    if rank > MAX_RANK:
        raise errors.InvalidGraph(f"The tensor {name!r} has rank {rank}, past the limit of {MAX_RANK} dimensions")


def keep_room_to_recurse() -> None:
    """Raises Python's limit once a quarter of it is used. Compiling nested graphs takes more frames than reading them.

    It is never lowered again, as a run may compile at any time, on any thread. Ordinary models leave it alone.
    """
    limit = sys.getrecursionlimit()
    try:
        sys._getframe(limit // 4)
    except ValueError:
        return
    sys.setrecursionlimit(2 * limit)
