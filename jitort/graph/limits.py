"""How large a model may be. Real ones stay far below these; past them, a small file could take hours or all memory."""

MAX_NODES = 1_000_000  # in all graphs together, with functions inlined
MAX_FUNCTION_NODES = 250_000  # that one call of a model's own function expands to
MAX_FUNCTION_DEPTH = 64  # of calls within calls
MAX_SUBGRAPH_DEPTH = 24  # of branches and loop bodies within each other
MAX_RANK = 64  # of a weight; numpy has no more dimensions
MAX_SPARSE_ELEMENTS = 2**31  # of a sparse tensor once it is dense

# A constant that takes more elements than these to work out is not refused, but computed in each run.
MAX_FOLDED = 2**31
MAX_FOLDED_FROM_LITTLE = 2**24  # unless it is within the next limit
MAX_FOLDED_GROWTH = 128  # times the weights that it is made from, which leaves room for unpacking and padding them
