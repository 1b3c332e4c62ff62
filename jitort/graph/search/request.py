"""What a search node asks for: its inputs, outputs and attributes by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from jitort.graph.standard import AttributeProto, GraphProto
from jitort.ir import errors

_GREEDY = "input_ids max_length min_length repetition_penalty vocab_mask prefix_vocab_mask attention_mask"
_BEAMS = (
    "input_ids max_length min_length num_beams num_return_sequences length_penalty repetition_penalty vocab_mask "
    "prefix_vocab_mask attention_mask decoder_input_ids logits_processor"
)
_SHARED = "eos_token_id pad_token_id decoder_start_token_id no_repeat_ngram_size model_type vocab_size"
TIMESTAMP_TOKENS = (
    "translate_token_id transcribe_token_id start_of_lm_token_id no_timestamps_token_id beginning_timestamp_token_id"
)
_GRAPHS, _FLOATS = ("encoder", "init_decoder", "decoder"), ("temperature", "top_p", "filter_value", "presence_penalty")

# The inputs, the outputs, and the attributes that are numbers.
SEARCHES = {
    "com.microsoft.GreedySearch": (_GREEDY, "sequences", _SHARED),
    "com.microsoft.Sampling": (
        f"{_GREEDY} presence_mask seed",
        "sequences filtered_logits",
        f"{_SHARED} {' '.join(_FLOATS)} min_tokens_to_keep custom",
    ),
    "com.microsoft.BeamSearch": (_BEAMS, "sequences sequences_scores scores", f"{_SHARED} early_stopping"),
    "com.microsoft.WhisperBeamSearch": (
        f"{_BEAMS} cross_qk_layer_head extra_decoding_ids temperature",
        "sequences sequences_scores scores cross_qk non_speech_probs",
        f"{_SHARED} early_stopping {TIMESTAMP_TOKENS} no_speech_token_id decoder_output_cross_qk",
    ),
}
_UNSUPPORTED = "filtered_logits", "cross_qk", "extra_decoding_ids", "decoder_output_cross_qk"


class Request:
    def __init__(
        self,
        operator: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        attributes: Mapping[str, AttributeProto],
        place: str,
    ) -> None:
        self.operator, self.place = operator.rpartition(".")[2], place
        self.inputs, self.outputs, numbers = (names.split() for names in SEARCHES[operator])
        self.used = {formal for formal, actual in [*zip(self.inputs, inputs), *zip(self.outputs, outputs)] if actual}
        self.graphs: dict[str, GraphProto] = {}
        self.numbers: dict[str, Any] = {}
        for name, proto in attributes.items():
            if name in _GRAPHS and proto.type == AttributeProto.GRAPH:
                self.graphs[name] = proto.g
            elif name in numbers and proto.type == (AttributeProto.FLOAT if name in _FLOATS else AttributeProto.INT):
                self.numbers[name] = proto.f if name in _FLOATS else proto.i
            else:
                raise self.invalid(f"the attribute {name!r} is unknown, or has the wrong type")
        beams = ["num_beams", "num_return_sequences"] if self.has_beams else []
        for name in "input_ids", "max_length", *beams, "decoder", "eos_token_id", "pad_token_id":
            if name not in {*self.used, *self.graphs, *self.numbers}:
                raise self.invalid(f"{name} is required")
        for name in _UNSUPPORTED:
            if name in self.used or self.numbers.get(name):
                raise self.unsupported(name)

    @property
    def has_beams(self) -> bool:
        return "num_beams" in self.inputs

    def given(self, names: str) -> list[str]:
        """Those inputs, with "" for each that the node lacks."""
        return [name if name in self.used else "" for name in names.split()]

    def settings(self, names: str) -> dict[str, Any]:
        """Those attributes, with None for each that the node lacks."""
        return {name: self.numbers.get(name) for name in names.split()}

    def invalid(self, cause: str) -> errors.Error:
        return errors.InvalidGraph(f"{self.place}: {cause}")

    def unsupported(self, what: str) -> errors.Error:
        return errors.NotImplemented(f"{self.place}: {what} is not supported")
