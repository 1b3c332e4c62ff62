"""Shows that loading and compiling grow linearly with a graph: CPU time and peak memory, each in a fresh process.

"growth" is the cost of a node in the largest graph over that in the smallest, so 1 is linear.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import jitort

WIDTH = 16


def chain(nodes: int) -> Iterator[str]:
    """Elementwise nodes, each of which reads the last."""
    yield "v0 = Neg(x)"
    for n in range(1, nodes):
        yield f"v{n} = " + ("Add({}, x)", "Relu({})", "Mul({}, x)", "Neg({})")[n % 4].format(f"v{n - 1}")
    yield f"y = Neg(v{nodes - 1})"


def wide(nodes: int) -> Iterator[str]:
    """Branches whose results are all alive at once, and are then added up in a tree."""
    branches = nodes // 3
    for n in range(branches):
        yield f"m{n} = MatMul(x, w{n})  v{n} = Softmax(m{n})"
    for n in range(branches - 1):
        yield f"v{branches + n} = Add(v{2 * n}, v{2 * n + 1})"
    yield f"y = Neg(v{2 * branches - 2})"


def joined(nodes: int) -> Iterator[str]:
    """Branches that one node joins."""
    for n in range(nodes // 2):
        yield f"m{n} = MatMul(x, w{n})  v{n} = Relu(m{n})"
    yield f"y = Concat<axis=1>({', '.join(f'v{n}' for n in range(nodes // 2))})"


def layers(nodes: int) -> Iterator[str]:
    """Equal residual layers, each with weights of its own."""
    yield "v0 = Neg(x)"
    for n in range(nodes // 5):
        yield f"m{n} = MatMul(v{n}, w{n})  a{n} = Add(m{n}, b{n})  r{n} = Relu(a{n})  s{n} = Add(r{n}, v{n})"
        yield f"v{n + 1} = LayerNormalization(s{n}, b{n})"
    yield f"y = Neg(v{nodes // 5})"


def constants(nodes: int) -> Iterator[str]:
    """A chain that is folded."""
    yield "v0 = Neg(w0)"
    for n in range(1, nodes):
        yield f"v{n} = Add(v{n - 1}, w0)" if n % 2 else f"v{n} = Transpose(v{n - 1})"
    yield f"y = MatMul(x, v{nodes - 1})"


def loops(nodes: int) -> Iterator[str]:
    """Short loops, one after another."""
    yield "v0 = Neg(x)  trips = Constant<value_int=3>()"
    for n in range(nodes // 4):
        body = "m = MatMul(u, w0)  r = Relu(m)  t = Add(r, u)"
        yield f'v{n + 1} = Loop(trips, "", v{n}) <body = b (int64 i, bool go, u) => (bool go, t) {{ {body} }}>'
    yield f"y = Neg(v{nodes // 4})"


GRAPHS: dict[str, Callable[[int], Iterator[str]]] = {
    graph.__name__: graph for graph in (chain, wide, joined, layers, constants, loops)
}


def build(name: str, nodes: int) -> onnx.ModelProto:
    """Values named w* are random matrices, and b* vectors."""
    graph = f"g (float[N,{WIDTH}] x) => (y) {{ {' '.join(GRAPHS[name](nodes))} }}"
    proto, random = (
        onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {graph}'),
        np.random.default_rng(0),
    )
    for weight in sorted({"w0", *[name for node in proto.graph.node for name in node.input if name[:1] in ("w", "b")]}):
        values = random.standard_normal((WIDTH, WIDTH) if weight[0] == "w" else WIDTH, np.float32) / WIDTH
        proto.graph.initializer.append(onnx.numpy_helper.from_array(values, weight))
    return proto


def measure(path: Path) -> tuple[float, float, float]:
    """Seconds to load, seconds to compile and run, and megabytes. A tiny model first pays for the imports."""
    os.environ["JITORT_CACHE_DIR"] = str(path.parent / "cache")
    feeds = {"x": np.ones((3, WIDTH), np.float32)}
    jitort.InferenceSession(build("chain", 1).SerializeToString()).run(None, feeds)
    memory, began = _peak_megabytes(), time.process_time()
    options = jitort.SessionOptions()
    options.intra_op_num_threads = 1
    session, loaded = jitort.InferenceSession(path, options), time.process_time()
    session.run(None, feeds)
    return loaded - began, time.process_time() - loaded, _peak_megabytes() - memory


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure_afresh(name: str, nodes: int) -> tuple[float, float, float]:
    # A forked server is small, so its children do not inherit this process's peak.
    context = multiprocessing.get_context("forkserver")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context) as process:
        onnx.save(build(name, nodes), path := Path(folder, "model.onnx"))
        return process.submit(measure, path).result()


def print_row(name: str, *cells: object) -> None:
    print(f"{name:10}" + "".join(f"{cell:>11}" for cell in cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="GRAPH", help=f"some of {', '.join(GRAPHS)}; by default all")
    parser.add_argument("--nodes", type=int, nargs="+", default=[2_000, 20_000])
    options = parser.parse_args()
    if unknown := set(options.names) - set(GRAPHS):
        parser.error(f"there is no graph {min(unknown)!r}")
    print_row("", "nodes", "load s", "compile s", "peak MB")
    for name in options.names or GRAPHS:
        costs = []
        for nodes in sorted(options.nodes):
            figures = measure_afresh(name, nodes)
            print_row(name, nodes, *[f"{figure:.2f}" for figure in figures])
            costs.append(np.array(figures) / nodes)
        print_row(
            name, "growth", *[f"{last / first:.2f}" if first else "-" for first, last in zip(costs[0], costs[-1])]
        )


if __name__ == "__main__":
    main()
