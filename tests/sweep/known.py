"""The nodes that are left out, because docs/limits.md explains how they differ."""

import numpy as np


def is_known(case):
    x, how = case.inputs[0], case.attributes
    floats = [each for each in case.inputs if each is not None and each.dtype.kind == "f"]
    has_nan = any(np.isnan(each).any() for each in floats)
    is_dilated = max(how.get("dilations", [1])) > 1
    match case.operator:
        case "AveragePool" | "LpPool" | "MaxPool" if how.get("auto_pad", "").startswith("SAME"):
            return is_dilated or any(np.less(how["kernel_shape"], how["strides"]))
        case "MaxPool":  # A dilated window may step over the whole input.
            return any(np.less(x.shape[2:], how.get("dilations", 1)))
        case "Col2Im":
            return is_dilated and len(how["strides"]) != 2
        case "Concat":
            axis = how["axis"]
            is_ragged = len({tuple(np.delete(part.shape, axis)) for part in case.inputs}) > 1
            return is_ragged and any(part.shape[axis] and not part.size for part in case.inputs)
        case "DFT" if how["inverse"] and how["onesided"]:
            bins, length = x.shape[case.inputs[2]], case.inputs[1]
            return bins == 1 if length is None else bins != length // 2 + 1
        case "InstanceNormalization":
            return x.dtype == np.float16 and not x.size
        case "MatMulInteger":
            return x.shape[-1] == 0
        case "Resize":
            return _keeps_a_size(case)
        case "ScatterElements" | "ScatterND":
            return has_nan and how["reduction"] in ("max", "min")
        case "Hardmax" | "ReduceMax" | "ReduceMin":
            return has_nan
        case "LogSoftmax" | "ReduceLogSumExp" if floats:
            return has_nan or (x == np.inf).any()
        case "Pow" if x.dtype.kind == "i":
            return ((x == 0) & (case.inputs[1] < 0)).any()
        case name if name.startswith("Reduce") and x.dtype.kind == "i":
            return np.abs(np.float64(x)).max(initial=0) > 2**20 or (name == "ReduceProd" and x.size > 11)
    return False


def _keeps_a_size(case):
    """Whether a scale other than 1 leaves a size as it is, where onnxruntime then copies."""
    olds, how = np.float32(case.inputs[0].shape[2:]), case.attributes
    if (scales := case.inputs[2]) is not None:
        news = np.floor(olds * scales)
    else:
        choose = {"stretch": np.asarray, "not_larger": np.min, "not_smaller": np.max}[how["keep_aspect_ratio_policy"]]
        scales = choose(np.float32(case.inputs[3]) / olds)
        news = np.floor(olds * scales + 0.5)
    return ((news == olds) & (scales != 1)).any()
