"""Builds an ONNX model with a key-value cache from a Llama checkpoint such as SmolLM2's, without PyTorch."""

from typing import Any

import ml_dtypes  # noqa: F401 (it gives numpy the checkpoint's bfloat16)
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from safetensors import safe_open

MICROSOFT = "com.microsoft"


class Llama:
    """`model` has the inputs and outputs of Hugging Face's exports, but gives the logits of the last token only."""

    def __init__(self, config: dict[str, Any], checkpoint: str) -> None:
        self.config, self.checkpoint = config, safe_open(checkpoint, "numpy")
        self.head_size = config["hidden_size"] // config["num_attention_heads"]
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid(MICROSOFT, 1)]
        self.model = helper.make_model(onnx.GraphProto(name="llama"), opset_imports=opsets, ir_version=11)
        self.graph = self.model.graph
        self.graph.input.append(helper.make_tensor_value_info("input_ids", TensorProto.INT64, [1, "new"]))
        self.graph.input.append(helper.make_tensor_value_info("attention_mask", TensorProto.INT64, [1, "total"]))
        self.graph.output.append(helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 1, None]))

        positions, embedding = self.positions(), self.weight("model.embed_tokens")
        x = self.node("Gather", embedding, "input_ids")
        for layer in range(config["num_hidden_layers"]):
            name = f"model.layers.{layer}"
            x = self.node("Add", x, self.attention(self.norm(x, f"{name}.input_layernorm"), layer, positions))
            x = self.node("Add", x, self.mlp(self.norm(x, f"{name}.post_attention_layernorm"), f"{name}.mlp"))
        last = self.norm(self.node("Gather", x, self.constant(np.int64([-1])), axis=1), "model.norm")
        head = embedding if config["tie_word_embeddings"] else self.weight("lm_head")
        self.graph.node.append(helper.make_node("MatMul", [last, self.node("Transpose", head)], ["logits"]))

    def node(self, operator: str, *inputs: str, also: tuple[str, ...] = (), **attributes: Any) -> str:
        output = f"{operator}{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(operator, inputs, [output, *also], **attributes))
        return output

    def constant(self, array: np.ndarray, name: str = "") -> str:
        name = name or f"constant{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def weight(self, name: str) -> str:
        return self.constant(self.checkpoint.get_tensor(f"{name}.weight").astype(np.float32), name)

    def linear(self, x: str, name: str) -> str:
        return self.node("MatMul", x, self.node("Transpose", self.weight(name)))

    def norm(self, x: str, name: str) -> str:
        return self.node("RMSNormalization", x, self.weight(name), epsilon=self.config["rms_norm_eps"])

    def mlp(self, x: str, name: str) -> str:
        gate = self.linear(x, f"{name}.gate_proj")
        gate = self.node("Mul", gate, self.node("Sigmoid", gate))
        return self.linear(self.node("Mul", gate, self.linear(x, f"{name}.up_proj")), f"{name}.down_proj")

    def positions(self) -> list[str]:
        """What attention takes after the cache: the last position, the number of tokens, and the rotary tables."""
        total = self.node("Cast", self.node("Shape", "attention_mask", start=1), to=TensorProto.INT32)
        last = self.node("Sub", total, self.constant(np.int32([1])))
        speeds = float(self.config["rope_theta"]) ** -(np.arange(0, self.head_size, 2) / self.head_size)
        angles = np.outer(np.arange(self.config["max_position_embeddings"]), speeds)
        tables = [self.constant(function(angles).astype(np.float32)) for function in (np.cos, np.sin)]
        return [last, self.node("Squeeze", total), *tables]

    def attention(self, x: str, layer: int, positions: list[str]) -> str:
        name, cached_heads = f"model.layers.{layer}.self_attn", self.config["num_key_value_heads"]
        pasts, presents = ((f"{kind}.{layer}.key", f"{kind}.{layer}.value") for kind in ("past_key_values", "present"))
        for values, names, length in (self.graph.input, pasts, "past"), (self.graph.output, presents, "total"):
            shape = [1, cached_heads, length, self.head_size]
            values.extend(helper.make_tensor_value_info(each, TensorProto.FLOAT, shape) for each in names)
        inputs = [*(self.linear(x, f"{name}.{part}_proj") for part in "qkv"), *pasts, *positions]
        attributes = dict(num_heads=self.config["num_attention_heads"], kv_num_heads=cached_heads, do_rotary=1)
        attended = self.node("GroupQueryAttention", *inputs, also=presents, domain=MICROSOFT, **attributes)
        return self.linear(attended, f"{name}.o_proj")
