"""How each family of models is fed. A decoder has a row for each beam of each prompt."""

from __future__ import annotations

from jitort.graph.search.request import Request
from jitort.graph.search.writing import Writer, fed_inputs
from jitort.graph.standard import ValueInfoProto
from jitort.graph.value_types import value_info

_GPT, _T5, _WHISPER = range(3)


class Decoder:
    prompt: str  # the tokens that the sequences start with
    beam_axis: int  # of a cache

    def __init__(self, request: Request) -> None:
        self.request, self.graph = request, request.graphs["decoder"]
        self.inputs, self.caches = fed_inputs(self.graph), len(self.graph.output) - 1
        if any(value.name == "past_sequence_length" for value in self.inputs):
            raise request.unsupported("a decoder whose past and present share a buffer")
        if self.caches < 1:
            raise request.invalid("the decoder must give logits and caches")

    def start(self, w: Writer, owners: str) -> tuple[str, list[str], list[str]]:
        """The first logits, or "" if the decoder is to give them; its feeds that change; and its caches.

        `owners` has the number of each row's prompt.
        """
        raise NotImplementedError

    def advance(self, w: Writer, feeds: list[str], sequences: str) -> list[str]:
        """The feeds that follow, once the sequences have grown."""
        raise NotImplementedError

    def run(self, w: Writer, feeds: list[str], caches: list[str]) -> list[str]:
        raise NotImplementedError

    def _empty_caches(self, w: Writer, owners: str, pasts: list[ValueInfoProto]) -> list[str]:
        caches = []
        for pair in zip(pasts, self.graph.output[1:]):
            shapes = [value_info("", value.type).shape or () for value in pair]
            sizes = [[shape[-3], shape[-1]] for shape in shapes if len(shape) == 4 + self.beam_axis]
            known = [each for each in sizes if all(isinstance(size, int) for size in each)]
            if not known:
                raise self.request.invalid(f"{pair[0].name!r} must declare the number and the size of its heads")
            empty = w.one(".SearchEmptyCache", owners, heads=known[0], paired=self.beam_axis)
            caches.append(w.one("Cast", empty, to=pair[0].type.tensor_type.elem_type))
        return caches


class _Gpt(Decoder):
    """Takes tokens, their positions, a mask, and for each layer one cache of both keys and values."""

    prompt, beam_axis = "input_ids", 1

    def start(self, w: Writer, owners: str) -> tuple[str, list[str], list[str]]:
        first = self.request.graphs.get("init_decoder")
        for graph in self.graph, first or self.graph:
            if (len(fed_inputs(graph)), len(graph.output)) != (3 + self.caches, 1 + self.caches):
                raise self.request.invalid("a decoder must take tokens, positions, a mask and each cache that it gives")
        pad = self.request.settings("pad_token_id")
        positions, mask, lengths = w.add(".SearchPositions", self.request.given("input_ids attention_mask"), 3, **pad)
        *feeds, self._lengths = (w.one("Gather", name, owners) for name in (self.prompt, positions, mask, lengths))
        caches = self._empty_caches(w, owners, self.inputs[3:])
        if first is None:
            return "", feeds, caches
        logits, *caches = w.call("init_decoder", first, feeds + caches)
        return logits, feeds, caches

    def advance(self, w: Writer, feeds: list[str], sequences: str) -> list[str]:
        following = w.add(".SearchNextPositions", [sequences, self.prompt, self._lengths, feeds[2]], 2)
        return [w.one(".SearchTokens", sequences), *following]

    def run(self, w: Writer, feeds: list[str], caches: list[str]) -> list[str]:
        return w.call("decoder", self.graph, feeds + caches)


class _EncoderDecoder(Decoder):
    """Takes tokens, some of what the encoder took or gave, its own caches, and those of cross-attention."""

    beam_axis = 0

    def __init__(self, request: Request, w: Writer, is_whisper: bool) -> None:
        super().__init__(request)
        if "encoder" not in request.graphs:
            raise request.invalid("encoder is required")
        encoder, start = request.graphs["encoder"], request.numbers.get("decoder_start_token_id", -1)
        if is_whisper and "decoder_input_ids" in request.used:
            self.prompt = "decoder_input_ids"
        elif start >= 0:
            self.prompt = w.one(".SearchFirstToken", "input_ids", token=start)
        else:
            raise request.invalid("decoder_start_token_id is required")

        self._known = {"encoder_input_ids": "input_ids"}
        if not is_whisper:
            given, pad = request.given("input_ids attention_mask"), request.settings("pad_token_id")
            self._known["encoder_attention_mask"] = w.one(".SearchEncoderMask", *given, **pad)
        # An encoder either runs the decoder's first step too, or gives only the caches of cross-attention.
        self._decodes = len(encoder.output) != self.caches or encoder.output[0].name == "logits"
        feeds = [*self._known.values(), self.prompt][: len(self._known) + self._decodes]
        outputs = 2 + 2 * self.caches if self._decodes else self.caches
        if (len(fed_inputs(encoder)), len(encoder.output)) != (len(feeds), outputs):
            raise request.invalid(f"the encoder must have {len(feeds)} inputs and {outputs} outputs")
        self._encoded = w.call("encoder", encoder, feeds)
        if self._decodes:
            self._known["encoder_hidden_states"] = self._encoded[1]

    def start(self, w: Writer, owners: str) -> tuple[str, list[str], list[str]]:
        if len(self.inputs) <= 2 * self.caches:
            raise self.request.invalid(f"the decoder must take tokens and {2 * self.caches} caches")
        names = [value.name for value in self.inputs[1 : -2 * self.caches]]
        if unknown := [name for name in names if name not in self._known]:
            raise self.request.invalid(f"nothing provides the decoder's input {unknown[0]!r}")

        def for_each_beam(values: list[str]) -> list[str]:
            return [w.one("Gather", value, owners) for value in values]

        self._context = for_each_beam([self._known[name] for name in names])
        self._cross = for_each_beam(self._encoded[-self.caches :])
        feeds = for_each_beam([self.prompt])
        if not self._decodes:
            return "", feeds, self._empty_caches(w, owners, self.inputs[-2 * self.caches :])
        logits, *caches = for_each_beam([self._encoded[0], *self._encoded[2 : -self.caches]])
        return logits, feeds, caches

    def advance(self, w: Writer, feeds: list[str], sequences: str) -> list[str]:
        declared = value_info("", self.inputs[0].type).shape or ()
        return [w.one(".SearchTokens", sequences, whole=declared[1:] != (1,))]

    def run(self, w: Writer, feeds: list[str], caches: list[str]) -> list[str]:
        return w.call("decoder", self.graph, feeds + self._context + caches + self._cross)


def is_whisper(request: Request) -> bool:
    return _family(request) == _WHISPER


def decoder_for(request: Request, w: Writer) -> Decoder:
    """Also writes the call of the encoder, if there is one."""
    return _Gpt(request) if _family(request) == _GPT else _EncoderDecoder(request, w, is_whisper(request))


def _family(request: Request) -> int:
    families = {"WhisperBeamSearch": [_WHISPER], "BeamSearch": [_GPT, _T5, _WHISPER]}.get(request.operator, [_GPT])
    family: int = request.numbers.get("model_type", families[0])
    if family not in families:
        raise request.unsupported(f"the model_type {family}")
    return family
