"""The loop of a search. Its internal operators are lowered in lower/ops/search/."""

from __future__ import annotations

from typing import NamedTuple

from jitort.graph.search.decoders import decoder_for, is_whisper
from jitort.graph.search.request import TIMESTAMP_TOKENS, Request
from jitort.graph.search.writing import Writer
from jitort.graph.standard import FunctionProto, OperatorSetIdProto, TensorProto

_OPSET = 17
_TOKENS = "eos_token_id pad_token_id"


class _Progress(NamedTuple):
    more: str  # whether another step follows
    state: list[str]  # the sequences, the row that each continues, and what else the method keeps
    feeds: list[str]
    caches: list[str]

    @property
    def carried(self) -> list[str]:
        return self.state + self.feeds + self.caches

    def renamed(self, more: str, carried: list[str]) -> _Progress:
        names = iter(carried)
        state, feeds, caches = ([next(names) for _ in part] for part in (self.state, self.feeds, self.caches))
        return _Progress(more, state, feeds, caches)


def search_function(request: Request) -> FunctionProto:
    w = Writer()
    results = _Search(request, w).write()
    for name in request.used.intersection(request.outputs):
        kind = TensorProto.INT32 if name == "sequences" else TensorProto.FLOAT
        result = w.one("Cast", results[name], to=kind)
        if name != "sequences" and "length_penalty" in request.used:
            w.one("CastLike", result, "length_penalty")
        w.nodes[-1].output[0] = name
    opsets = [OperatorSetIdProto(domain="", version=_OPSET)]
    return FunctionProto(
        name=request.operator, input=request.inputs, output=request.outputs, node=w.nodes, opset_import=opsets
    )


class _Search:
    def __init__(self, request: Request, w: Writer) -> None:
        self.request, self.w, self.decoder = request, w, decoder_for(request, w)

    def write(self) -> dict[str, str]:
        request, w, prompt = self.request, self.w, self.decoder.prompt
        more, owners, *state = w.add(".SearchStart", [prompt, *request.given("max_length num_beams")], 4)
        if request.has_beams:
            state += w.add(".SearchBeamsStart", [state[0], "max_length"], 4, **request.settings("pad_token_id"))
        else:
            state += w.add(".SearchSingleStart", [state[0], *request.given("seed")], 2)
        logits, feeds, caches = self.decoder.start(w, owners)
        progress, first_scores, results = _Progress(more, state, feeds, caches), "", {}
        if logits:
            progress, first_scores = self._step(w, progress, logits, caches)
        (sequences, _, *kept), later_scores = self._loop(progress)

        if not request.has_beams:
            pad = request.settings("pad_token_id")
            return {"sequences": w.one(".SearchSingleEnd", sequences, "max_length", **pad)}
        given = [sequences, *kept, *request.given("num_return_sequences length_penalty")]
        ends = w.add(".SearchBeamsEnd", given, 2, **request.settings("pad_token_id"))
        results["sequences"], results["sequences_scores"] = ends
        if later_scores:
            results["scores"] = w.one(".SearchHistory", prompt, "max_length", *later_scores, first_scores)
        if "non_speech_probs" in request.used:
            if not logits:
                raise request.unsupported("non_speech_probs from an encoder that gives no logits")
            settings = request.settings("no_speech_token_id vocab_size")
            results["non_speech_probs"] = w.one(".SearchSilence", logits, state[0], **settings)
        return results

    def _loop(self, start: _Progress) -> tuple[list[str], list[str]]:
        """The last state, and the scores of all trips if they are wanted."""
        body = self.w.nested()
        _, more, *carried = inputs = body.names(2 + len(start.carried))
        before = start.renamed(more, carried)
        caches = before.caches
        if self.request.has_beams:  # Just before the decoder appends to a cache, so that one copy does both.
            parents, axis = before.state[1], self.decoder.beam_axis
            caches = [body.one(".SearchReordered", cache, parents, axis=axis) for cache in caches]
        logits, *caches = self.decoder.run(body, before.feeds, caches)
        after, scores = self._step(body, before, logits, caches)
        stacked = [body.one("Cast", scores, to=TensorProto.FLOAT)] if "scores" in self.request.used else []
        graph = body.graph(inputs, [after.more, *after.carried, *stacked])
        results = self.w.add("Loop", ["", start.more, *start.carried], len(carried) + len(stacked), body=graph)
        return results[: len(start.state)], results[len(carried) :]

    def _step(self, w: Writer, before: _Progress, logits: str, caches: list[str]) -> tuple[_Progress, str]:
        """Adds a token to each sequence. Also gives the scores that it was chosen by."""
        request, (sequences, _, *kept) = self.request, before.state
        scores = self._scores(w, logits, sequences)
        inputs, outputs = [scores, sequences, "max_length", *kept], 1 + len(before.state)
        if request.has_beams:
            inputs, settings = inputs + request.given("length_penalty"), request.settings(f"{_TOKENS} early_stopping")
            more, *state, scores = w.add(".SearchBeamsStep", inputs, outputs + 1, **settings)
        elif request.operator == "Sampling":
            settings = request.settings(f"{_TOKENS} top_p filter_value min_tokens_to_keep custom")
            more, *state = w.add(".SearchSamplingStep", inputs, outputs, **settings)
        else:
            more, *state = w.add(".SearchGreedyStep", inputs, outputs, **request.settings(_TOKENS))
        return _Progress(more, state, self.decoder.advance(w, before.feeds, state[0]), caches), scores

    def _scores(self, w: Writer, logits: str, sequences: str) -> str:
        request = self.request
        rules = request.given("min_length repetition_penalty vocab_mask prefix_vocab_mask temperature presence_mask")
        settings = request.settings("eos_token_id vocab_size no_repeat_ngram_size temperature presence_penalty")
        inputs = logits, sequences, self.decoder.prompt, *rules
        scores = w.one(".SearchScores", *inputs, normalize=request.has_beams, **settings)
        if not is_whisper(request) or "logits_processor" not in request.used:
            return scores
        tokens = request.settings(f"eos_token_id decoder_start_token_id {TIMESTAMP_TOKENS}")
        return w.one(".SearchTimestamps", scores, sequences, "logits_processor", **tokens)
