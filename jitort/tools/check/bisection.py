"""Finds the first node whose result differs from a peer's.

Asking for a node's result keeps it from being fused, and so hides some faults. There are therefore three searches:

1. jitort computes every value with fusion off, and the peer redoes each node from jitort's own inputs to it.
2. If they agree and the outputs do not, bisection finds a short run of nodes that gives another result when fused.
3. If fusion changes nothing either, small differences have added up, and the first value that they spoil is named.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory
from typing import Any, Literal

from onnx import NodeProto
from tqdm import tqdm

from jitort.graph.file.saving import without_links
from jitort.ir import errors
from jitort.ir.model_files import DATA_FOLDER
from jitort.runtime.cache.configuration import CACHE_DIR, CACHE_ONLY
from jitort.runtime.session.config import PRECISION
from jitort.tools.check.pieces import Cutter, Piece, ancestors, needs, results
from jitort.tools.differences import contrast, is_rounded, worst_difference
from jitort.tools.engines import IN_FLOAT32, Setup, open_model, reason
from jitort.tools.feeds.inputs import Feeder

Values = dict[str, Any]
Kind = Literal["alone", "fused", "accumulated"]  # which of the three searches found it


@dataclass
class Finding:
    kind: Kind
    node: str
    value: str
    difference: float
    detail: str
    fused_with: list[str] = field(default_factory=list)
    inside: list[str] = field(default_factory=list)  # the If nodes and calls around it, from the outermost


@dataclass
class Verdict:
    against: str
    tolerance: float
    supported: bool = True
    failure: str | None = None  # why jitort gave no result
    outputs: dict[str, float] = field(default_factory=dict)  # the difference of each
    compared: int = 0  # nodes
    skipped: dict[str, str] = field(default_factory=dict)  # what could not be compared, and why
    first: Finding | None = None

    @property
    def agrees(self) -> bool:
        is_close = all(difference <= self.tolerance for difference in self.outputs.values())
        return is_close and not self.failure and not self.first and bool(self.outputs or self.compared)


class _PeerFailure(errors.Fail):
    """The peer cannot run a piece."""


def check_nodes(
    model: str | bytes, make_feed: Callable[[Feeder], Values], against: str, tolerance: float, threads: int
) -> Verdict:
    verdict = Verdict(against, tolerance)
    try:
        feeder = Feeder(model)
    except (errors.NotImplemented, errors.InvalidGraph, errors.Fail) as error:
        return Verdict(against, tolerance, supported=False, failure=error.cause)
    feed = make_feed(feeder)
    proto, data_folder = without_links(model)
    whole = Piece(proto, feed)

    with TemporaryDirectory(prefix="jitort-check-") as cache:  # The pieces share kernels, and are of no use later.
        config = {CACHE_DIR: cache, CACHE_ONLY: "0", DATA_FOLDER: data_folder, PRECISION: "float32"}
        search = _Search(whole, verdict, Setup(threads, config=config))
        try:
            with _progress("compiling and running", 1):
                outputs = dict(zip(whole.outputs, open_model(IN_FLOAT32, model, Setup(threads))(feed)))
        except errors.NotImplemented as error:
            return Verdict(against, tolerance, supported=False, failure=error.cause)
        except errors.Error as error:
            try:
                search.theirs(whole)
            except _PeerFailure:
                refusal = errors.InvalidArgument(f"Both jitort and {against} refuse the inputs: {error.cause}")
                raise feeder.with_sizes(refusal, feed) from None
            return Verdict(against, tolerance, failure=error.cause)
        verdict.first = search.find(outputs)
    return verdict


class _Search:
    def __init__(self, whole: Piece, verdict: Verdict, setup: Setup) -> None:
        self._whole, self._verdict, self._setup = whole, verdict, setup
        self._cutter = Cutter(whole)
        # Random numbers are drawn once, with fusion off, and are then inputs to every other run.
        self._nodes = [node for node in self._cutter.nodes if not self._cutter.is_random(node)]
        self._unfused: Values = {}

    def find(self, outputs: Values) -> Finding | None:
        """`outputs` are those of the model as it is."""
        cutter, verdict, whole = self._cutter, self._verdict, self._whole
        with _progress("compiling with fusion off", len(self._nodes)) as bar:
            if cutter.nodes:
                everything = cutter.piece(cutter.nodes, _results(cutter.nodes), whole.feed)
                self._unfused = self._ours(everything, fuse=False)
            self._unfused |= whole.feed
            if len(self._nodes) < len(cutter.nodes):
                verdict.skipped |= {_place(node): "it is random" for node in cutter.nodes if cutter.is_random(node)}
                whole = cutter.piece(self._nodes, whole.outputs, self._unfused)
                outputs = self._ours(whole)
            try:
                expected = self.theirs(whole)
                verdict.outputs = {name: worst_difference(outputs[name], expected[name]) for name in outputs}
            except _PeerFailure as error:
                verdict.skipped["the whole model"] = error.cause
            bar.set_description("comparing nodes")
            bar.reset()
            for node in self._nodes:
                if finding := self._alone(node):
                    return finding
                bar.update()
        if verdict.outputs and verdict.agrees:
            return None
        if self._first(self._nodes, outputs, self._unfused, "fused"):
            return self._fused(outputs)
        return self._accumulated() if verdict.outputs else None

    def theirs(self, piece: Piece) -> Values:
        setup = self._setup._replace(threads=1, optimize=False)
        try:
            run = open_model(self._verdict.against, piece.model.SerializeToString(), setup)
            return dict(zip(piece.outputs, run(piece.feed)))
        except Exception as error:  # The peers' exceptions have no common base class.
            raise _PeerFailure(reason(error)) from None

    def _ours(self, piece: Piece, fuse: bool = True) -> Values:
        run = open_model("jitort", piece.model.SerializeToString(), self._setup._replace(optimize=fuse))
        return dict(zip(piece.outputs, run(piece.feed)))

    def _alone(self, node: NodeProto) -> Finding | None:
        piece = self._cutter.piece([node], results(node), self._unfused)
        try:
            expected = self.theirs(piece)
        except _PeerFailure as error:
            self._verdict.skipped[_place(node)] = error.cause
            return None
        self._verdict.compared += 1
        finding = self._first([node], self._unfused, expected, "alone")
        if finding and any(map(is_rounded, piece.feed.values())):  # jitort's node read them before they were rounded.
            finding = self._first([node], self._ours(piece, fuse=False), expected, "alone")
        return finding and (self._within(node) or finding)

    def _within(self, node: NodeProto) -> Finding | None:
        if not (body := self._cutter.inside(node, self._unfused)):
            return None
        verdict = Verdict(self._verdict.against, self._verdict.tolerance)
        if finding := _Search(body, verdict, self._setup).find(self._ours(body)):
            finding.inside.insert(0, _place(node))
        return finding

    def _fused(self, outputs: Values) -> Finding | None:
        """Bisects for nodes that are wrong when fused. Each step keeps a failing run, so the last one fails too."""
        nodes, count = self._nodes, len(self._nodes)
        found = {(0, count): self._first(nodes, outputs, self._unfused, "fused")}
        with _progress("bisecting", 2 * count.bit_length()) as bar:

            def is_wrong(start: int, end: int, wanted: Iterable[str]) -> bool:
                piece = self._cutter.piece(self._run_of(start, end, wanted), wanted, self._unfused)
                found[start, end] = self._first(nodes[:end], self._ours(piece), self._unfused, "fused")
                bar.update()
                return found[start, end] is not None

            end = bisect_left(range(count), True, 1, key=lambda end: is_wrong(0, end, self._alive_after(end)))
            alive = self._alive_after(end)
            start = bisect_left(range(end), True, 1, key=lambda start: not is_wrong(start, end, alive)) - 1
        finding = found[start, end]
        assert finding
        together = ancestors(nodes[start:end], [finding.value])
        finding.fused_with = [_place(node) for node in together[:-1]]
        return finding

    def _run_of(self, start: int, end: int, wanted: Iterable[str]) -> list[NodeProto]:
        """Constants stay constant, since they may decide how a kernel is made."""
        folded = [node for node in self._nodes[:start] if self._cutter.constants.issuperset(results(node))]
        return ancestors([*folded, *self._nodes[start:end]], wanted)

    def _alive_after(self, end: int) -> list[str]:
        """The values of the first nodes that are needed later. Asking for no others leaves those nodes free to fuse."""
        read = {*self._whole.outputs, *(name for node in self._nodes[end:] for name in needs(node))}
        last = results(self._nodes[end - 1])
        handed = [name for name in _results(self._nodes[:end]) if name in read]
        return [name for name in handed if name not in self._cutter.constants] or last

    def _accumulated(self) -> Finding | None:
        expected = self.theirs(self._cutter.piece(self._nodes, _results(self._nodes), self._unfused))
        return self._first(self._nodes, self._unfused, expected, "accumulated")

    def _first(
        self, nodes: Sequence[NodeProto], got: Mapping[str, Any], want: Mapping[str, Any], kind: Kind
    ) -> Finding | None:
        for node in nodes:
            for name in (name for name in results(node) if name in got):
                if (difference := worst_difference(got[name], want[name])) > self._verdict.tolerance:
                    return Finding(kind, _place(node), name, difference, contrast(got[name], want[name]))
        return None


def _progress(doing: str, steps: int) -> tqdm:
    return tqdm(total=steps, desc=doing, unit="step", leave=False, disable=None)


def _results(nodes: Iterable[NodeProto]) -> list[str]:
    return [name for node in nodes for name in results(node)]


def _place(node: NodeProto) -> str:
    return f"{node.op_type} node {node.name or next(iter(results(node)), '')!r}"
