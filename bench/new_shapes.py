"""Times a decoder's step on a length that the session has never seen, against the same step repeated.

The decoder is deep and very narrow. So it has as many inputs and kernels as a real one, and its arithmetic does not
drown a difference of microseconds.
"""

import argparse
import statistics
import time

import numpy as np
import onnx
from command import positive

import jitort

_WIDTH = 16
_LAYER = """
    n# = LayerNormalization(h#, gain)  q# = MatMul(n#, wq)  k# = MatMul(n#, wk)  v# = MatMul(n#, wv)
    keys# = Concat<axis=1>(past_keys#, k#)  values# = Concat<axis=1>(past_values#, v#)
    t# = Transpose<perm=[0,2,1]>(keys#)  s# = MatMul(q#, t#)  m# = Add(s#, mask)  p# = Softmax(m#)
    a# = MatMul(p#, values#)  r# = Add(h#, a#)  u# = MatMul(r#, wq)  g# = Gelu(u#)
    d# = MatMul(g#, wv)  h@ = Add(r#, d#)
"""


def decoder(layers: int) -> bytes:
    caches = [f"{kind}{n}" for n in range(layers) for kind in ("keys", "values")]
    inputs = [f"float[batch,1,{_WIDTH}] h0", "float[batch,1,total] mask"]
    inputs += [f"float[batch,past,{_WIDTH}] past_{name}" for name in caches]
    nodes = "".join(_LAYER.replace("#", str(n)).replace("@", str(n + 1)) for n in range(layers))
    graph = f"decoder ({', '.join(inputs)}) => (h{layers}, {', '.join(caches)}) {{ {nodes} }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {graph}')
    random = np.random.default_rng(0)
    weights = {name: random.standard_normal((_WIDTH, _WIDTH), np.float32) / _WIDTH for name in ("wq", "wk", "wv")}
    weights["gain"] = np.ones(_WIDTH, np.float32)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model.SerializeToString()


def measure(layers: int, lengths: range) -> tuple[float, float]:
    """Seconds for a step on a new length, and on a repeated one. Each is the median over the lengths."""
    options = jitort.SessionOptions()
    options.intra_op_num_threads = 1
    session = jitort.InferenceSession(decoder(layers), options)
    names = [value.name for value in session.get_inputs()]

    def seconds(past: int) -> float:
        feed = dict.fromkeys(names, np.ones((1, past, _WIDTH), np.float32))
        feed |= {"h0": np.ones((1, 1, _WIDTH), np.float32), "mask": np.zeros((1, 1, past + 1), np.float32)}
        began = time.perf_counter()
        session.run(None, feed)
        return time.perf_counter() - began

    seconds(lengths.stop)
    new, repeated = zip(*[(seconds(past), seconds(past)) for past in lengths])
    assert session.cache_info().compilations == 1, "a new length has compiled something"
    return statistics.median(new), statistics.median(repeated)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=positive, default=30, help="default: %(default)s")
    new, repeated = measure(parser.parse_args().layers, range(2, 202))
    print(f"new length: {new * 1e6:.0f} µs; repeated: {repeated * 1e6:.0f} µs; more: {(new - repeated) * 1e6:.1f} µs")
