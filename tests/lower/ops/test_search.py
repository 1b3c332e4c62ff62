"""Searches for text, around small decoders whose logits depend on every feed and on the order of their caches."""

import numpy as np
import onnx
import onnxruntime
import pytest
from support import agrees, assert_same, i64, model, model_for, rand, run, session
from systems import on_linux

import jitort

WORDS, WIDTH, EOS, PAD = 12, 4, 2, 1
GREEDY = "input_ids max_length min_length repetition_penalty vocab_mask prefix_vocab_mask attention_mask"
BEAMS = (
    "input_ids max_length min_length num_beams num_return_sequences length_penalty repetition_penalty vocab_mask "
    "prefix_vocab_mask attention_mask decoder_input_ids logits_processor"
)
INPUTS = {
    "GreedySearch": GREEDY,
    "Sampling": f"{GREEDY} presence_mask seed",
    "BeamSearch": BEAMS,
    "WhisperBeamSearch": f"{BEAMS} cross_qk_layer_head extra_decoding_ids temperature",
}
CACHE = f"float[B, 1, ?, {WIDTH}]"


def i32(*values):
    return np.array(values, np.int32)


def f32(*values):
    return np.array(values, np.float32)


def subgraph(text, words=WORDS, seed=0):
    random = np.random.default_rng(seed)
    shapes = {"table": (words, WIDTH), "places": (32, WIDTH), "head": (WIDTH, words)}
    weights = {name: random.standard_normal(shape).astype(np.float32) for name, shape in shapes.items()}
    weights |= {"zero": i64([0]), "one": i64([1]), "two": i64([2])}
    return model(text, 17, **{name: value for name, value in weights.items() if name in text}).graph


def gpt(seed=0):
    cache = f"float[2, B, 1, ?, {WIDTH}]"
    text = f"""(int32[B, S] input_ids, int32[B, S] position_ids, int32[B, T] attention_mask, {cache} past_0)
        => (float[B, S, {WORDS}] logits, {cache} present_0) {{
        word = Gather(table, input_ids) place = Gather(places, position_ids) x = Add(word, place)
        headed = Unsqueeze(x, one) key = Unsqueeze(headed, zero) pair = Concat<axis=0>(key, key)
        present_0 = Concat<axis=3>(past_0, pair)
        seen = ReduceMean<axes=[0, 2], keepdims=0>(present_0)
        mask = Cast<to=1>(attention_mask) weights = Unsqueeze(mask, one) context = MatMul(weights, seen)
        mixed = Add(x, context) bent = Sin(mixed) logits = MatMul(bent, head) }}"""
    return subgraph(text, seed=seed)


def decoding(tokens, past):
    return f"""x = Gather(table, {tokens}) new = Unsqueeze(x, one) negative = Neg(new)
        present_key_self_0 = Concat<axis=2>({past and "past_key_self_0,"} new)
        present_value_self_0 = Concat<axis=2>({past and "past_value_self_0,"} negative)
        keys = ReduceSum<keepdims=0>(present_key_self_0, two)
        values = ReduceMax<axes=[2], keepdims=0>(present_value_self_0)
        cross = Mul({past or "present"}_key_cross_0, {past or "present"}_value_cross_0)
        source = ReduceSum<keepdims=0>(cross, two)
        mixed = Sum(x, keys, values, source) bent = Sin(mixed) logits = MatMul(bent, head)"""


def caches(tense, *kinds):
    return ", ".join(f"{CACHE} {tense}_{part}_{kind}_0" for kind in kinds for part in ("key", "value"))


def encoder_and_decoder(whisper=False, decodes=True, whole=False, words=WORDS):
    mask, logits = "" if whisper else "int32[B, E] encoder_attention_mask,", f"float[B, ?, {words}] logits"
    if whisper:
        inputs, nodes = f"float[B, E, {WIDTH}] encoder_input_ids", "encoder_hidden_states = Tanh(encoder_input_ids)"
    else:
        inputs = "int32[B, E] encoder_input_ids, int32[B, E] encoder_attention_mask"
        nodes = """read = Gather(table, encoder_input_ids) mask = Cast<to=1>(encoder_attention_mask)
            column = Unsqueeze(mask, two) encoder_hidden_states = Mul(read, column)"""
    nodes += " present_key_cross_0 = Unsqueeze(encoder_hidden_states, one)"
    nodes += " present_value_cross_0 = Cos(present_key_cross_0)"
    if decodes:
        outputs = f"{logits}, float[B, E, {WIDTH}] encoder_hidden_states, {caches('present', 'self', 'cross')}"
        nodes += " " + decoding("decoder_input_ids", "")
        encoder = f"({inputs}, int32[B, S] decoder_input_ids) => ({outputs}) {{ {nodes} }}"
    else:
        encoder = f"({inputs}) => ({caches('present', 'cross')}) {{ {nodes} }}"
    decoder = f"""(int32[B, {"S" if whole else 1}] input_ids, {mask} {caches("past", "self", "cross")})
        => ({logits}, {caches("present", "self")}) {{ {decoding("input_ids", "past")} }}"""
    return {"encoder": subgraph(encoder, words), "decoder": subgraph(decoder, words)}


def search(operator, feeds, outputs="sequences", **attributes):
    proto = model_for("", feeds, "", 17, open_shapes=True)
    inputs = [name if name in feeds else "" for name in INPUTS[operator].split()]
    attributes = {"eos_token_id": EOS, "pad_token_id": PAD} | attributes
    names = [name.strip("-") for name in outputs.split()]
    proto.graph.node.append(onnx.helper.make_node(operator, inputs, names, domain="com.microsoft", **attributes))
    for name in filter(None, names):
        proto.graph.output.append(onnx.helper.make_tensor_value_info(name, 6 if name == "sequences" else 1, None))
    return proto


def same_results(proto, feeds, *changes):
    ours, theirs = session(proto), session(proto, onnxruntime)
    for change in {}, *changes:
        assert_same(ours.run(None, feeds | change), theirs.run(None, feeds | change))
    return ours


def same_tokens(proto, feeds, *changes):
    """onnxruntime leaves the columns unwritten that follow the end of the longest sequence."""
    ours, theirs = session(proto), session(proto, onnxruntime)
    for change in {}, *changes:
        (got,), (want,) = ours.run(None, feeds | change), theirs.run(None, feeds | change)
        written = np.flatnonzero((got != PAD).any(0))[-1] + 2
        assert got.shape == want.shape
        assert_same(got[:, :written], want[:, :written])


def prompts(seed, batch=3, length=4):
    tokens = np.random.default_rng(seed).integers(3, WORDS, (batch, length), np.int32)
    tokens[0, :2] = tokens[-1, -2] = PAD
    return tokens


def rules():
    allowed = np.ones((4, WORDS), np.int32)
    allowed[0, 5] = allowed[1, :6] = allowed[2, 6:] = 0
    masks = {"vocab_mask": allowed[0], "prefix_vocab_mask": allowed[1:]}
    return {"min_length": i32(6), "repetition_penalty": f32(1.3), **masks}


def beams(tokens):
    counts = {"max_length": i32(16), "num_beams": i32(3), "num_return_sequences": i32(2)}
    return {"input_ids": tokens, "min_length": i32(0), "length_penalty": f32(1), **counts}


OTHER_PROMPTS = [{"input_ids": prompts(seed)} for seed in range(1, 12)]
BOTH = "sequences sequences_scores"


def test_beams_of_a_decoder():
    feeds = beams(prompts(0)) | rules() | {"length_penalty": f32(0.7)}
    proto = search("BeamSearch", feeds, BOTH, decoder=gpt(), no_repeat_ngram_size=2)
    sizes = {"num_beams": i32(1), "num_return_sequences": i32(1)}, {"num_beams": i32(5)}, {"max_length": i32(5)}
    ours = same_results(proto, feeds, *OTHER_PROMPTS, *sizes, {"length_penalty": f32(2)})
    for change, message in [
        ({"max_length": i32(4)}, "must exceed the prompt's length"),
        ({"num_beams": i32(0)}, "num_beams is 0"),
        ({"num_return_sequences": i32(4)}, "num_return_sequences is 4"),
        ({"vocab_mask": i32(1, 1)}, "vocab_mask must have the shape"),
        ({"repetition_penalty": f32(0)}, "repetition_penalty must be positive"),
    ]:
        with pytest.raises(jitort.InvalidArgument, match=message):
            ours.run(None, feeds | change)


def test_scores_of_each_step_with_a_first_decoder_and_a_mask():
    feeds = beams(prompts(0)) | {"max_length": i32(7), "attention_mask": (prompts(1) > 5).astype(np.int32)}
    proto = search("BeamSearch", feeds, f"{BOTH} scores", decoder=gpt(), init_decoder=gpt(1))
    same_results(proto, feeds, {"max_length": i32(5)})


def test_beams_of_an_encoder_and_a_decoder():
    feeds, graphs = beams(prompts(0)), encoder_and_decoder(decodes=False, whole=True)
    proto = search("BeamSearch", feeds, BOTH, model_type=1, decoder_start_token_id=0, early_stopping=1, **graphs)
    same_results(proto, feeds, *OTHER_PROMPTS)


def test_whisper():
    names = "decoder_start translate transcribe start_of_lm no_timestamps beginning_timestamp"
    tokens = {f"{name}_token_id": 21 + n for n, name in enumerate(names.split())} | {"eos_token_id": 20}
    feeds = beams(rand(2, 5, WIDTH)) | {"logits_processor": i32(1), "temperature": f32(0.8)}
    feeds["decoder_input_ids"] = i32([21, 23], [21, 22])
    proto = search("WhisperBeamSearch", feeds, BOTH, **tokens, **encoder_and_decoder(whisper=True, words=80))
    others = [{"input_ids": rand(2, 5, WIDTH)} for _ in range(8)]
    same_results(proto, feeds, *others, {"logits_processor": i32(0)}, {"decoder_input_ids": i32([21, 30], [21, 3])})


def test_chance_of_silence():
    feeds, graphs = beams(rand(2, 5, WIDTH)), encoder_and_decoder(whisper=True)
    settings = {"decoder_start_token_id": 0, "no_speech_token_id": 7, **graphs}
    proto = search("WhisperBeamSearch", feeds, "sequences - - - non_speech_probs", **settings)
    encoder = onnx.helper.make_model(graphs["encoder"], ir_version=10, opset_imports=proto.opset_import)
    first = {"encoder_input_ids": feeds["input_ids"], "decoder_input_ids": i32([0], [0])}
    weights = np.exp(session(encoder, onnxruntime).run(["logits"], first)[0][:, 0])
    assert_same(session(proto).run(["non_speech_probs"], feeds), [weights[:, 7] / weights.sum(1)])


def test_greedy():
    feeds = {"input_ids": prompts(0), "max_length": i32(20)} | rules()
    same_tokens(search("GreedySearch", feeds, decoder=gpt(), no_repeat_ngram_size=3), feeds, *OTHER_PROMPTS)


as_on_linux = on_linux("onnxruntime draws other random numbers on this system")


@pytest.mark.parametrize("custom", [0, 1])
@as_on_linux
def test_sampling(custom):
    feeds = {"input_ids": prompts(0), "max_length": i32(12), "seed": i32(5)}
    settings = {"top_p": 0.7, "temperature": 1.5, "min_tokens_to_keep": 2, "custom": custom}
    same_tokens(search("Sampling", feeds, decoder=gpt(), **settings), feeds, *OTHER_PROMPTS, {"seed": i32(0)})


@as_on_linux
def test_a_huge_presence_penalty_is_a_mask():
    feeds, allowed = {"input_ids": prompts(0), "max_length": i32(12)}, np.arange(WORDS, dtype=np.int32) % 2
    masked, penalized = feeds | {"vocab_mask": allowed}, feeds | {"presence_mask": np.tile(1 - allowed, (3, 1))}
    want = session(search("Sampling", masked, decoder=gpt(), top_p=0.9), onnxruntime).run(None, masked)
    got = session(search("Sampling", penalized, decoder=gpt(), top_p=0.9, presence_penalty=1e9)).run(None, penalized)
    assert_same(got, want)


def test_refusals():
    feeds, whisper = beams(prompts(0)), encoder_and_decoder(whisper=True)
    with pytest.raises(jitort.InvalidGraph, match="decoder is required"):
        session(search("BeamSearch", feeds))
    with pytest.raises(jitort.InvalidGraph, match="must take tokens, positions"):
        session(search("BeamSearch", feeds, decoder=whisper["encoder"]))
    with pytest.raises(jitort.NotImplemented, match="cross_qk"):
        session(search("WhisperBeamSearch", feeds, "sequences - - cross_qk", **whisper))


@pytest.mark.parametrize("size", [3, 12])
def test_blocked_ngrams(size):
    feeds = {"tokens": i64([[1, 2, 3, 1, 2, 0, 1, 2], [4, 4, 4, 0, 1, 2, 4, 4]]), "scores": rand(2, 5)}
    agrees(f"y = com.microsoft.NGramRepeatBlock<ngram_size={size}>(tokens, scores)", feeds)


def test_blocked_token_outside_the_vocabulary():
    with pytest.raises(jitort.InvalidArgument, match="outside the vocabulary"):
        run("y = com.microsoft.NGramRepeatBlock<ngram_size=1>(t, s)", {"t": i64([[5]]), "s": rand(1, 5)})


def test_bifurcation():
    nodes = "y, z = com.microsoft.BifurcationDetector<min_ngram_size=1, max_ngram_size=3>(source, tokens, match, next)"
    random, cases = np.random.default_rng(0), []
    for start in [0, 2, 5, 8, 9] * 6:
        source = random.integers(0, 4, 9)
        guess = np.where(random.random(10 - start) < 0.8, np.append(source[start:], 1), 3)
        cases.append({"source": source, "tokens": random.integers(0, 4, 2), "match": i64([start]), "next": guess})
    same_results(model_for(nodes, cases[0], "y z", open_shapes=True), *cases)
    del cases[0]["next"]
    same_results(model_for(nodes.replace(", next", ""), cases[0], "y z"), cases[0])


@pytest.mark.parametrize("has_beams", [False, True])
def test_masked_self_attention(has_beams):
    feeds = {name: rand(4, 1, 16) for name in "qkv"} | {"keys": rand(4, 2, 6, 8), "values": rand(4, 2, 6, 8)}
    feeds |= {"mask": i32(*[[1, 0, 1, 1], [1, 1, 1, 1]] * 2), "added": rand(1, 2, 1, 4), "past": i32(3), "b": rand(48)}
    if has_beams:
        feeds |= {"width": i32(2), "origins": (rand(2, 2, 6) > 0).astype(np.int32)}
    inputs = f"q, k, v, mask, added, keys, values, past, {'width, origins' if has_beams else ', '}, b"
    operator = "com.microsoft.DecoderMaskedMultiHeadAttention<num_heads=2, past_present_share_buffer=1, output_qk=1>"
    proto = model_for(f"y, k2, v2, qk = {operator}({inputs})", feeds, "y k2 v2 qk", open_shapes=True)
    proto.graph.output[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    same_results(proto, feeds)
    if has_beams:
        with pytest.raises(jitort.InvalidArgument, match="names no beam"):
            run(f"y = {operator}({inputs})", feeds | {"origins": feeds["origins"] + 2})


def test_masked_cross_attention():
    feeds = {"q": rand(2, 1, 16), "k": rand(2, 2, 3, 8), "v": rand(2, 2, 3, 8), "mask": i32([1, 1, 0], [1, 1, 1])}
    agrees("y = com.microsoft.DecoderMaskedMultiHeadAttention<num_heads=2, scale=0.5>(q, k, v, mask)", feeds)
