"""The operators of ai.onnx.ml but trees, and those on text, in forms that converters seldom write."""

import numpy as np
import pytest
from ml_support import model_agrees, node_agrees, node_model, run
from onnx import TensorProto, helper
from onnx.numpy_helper import from_array
from support import assert_same, i64, rand

from jitort.ir.errors import Fail, InvalidArgument, InvalidGraph

NUMERIC = [np.float32, np.float64, np.int64, np.int32]
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"]


def strings(values):
    return np.array(values, object)


def numbers(count):
    return rand(count).tolist()


@pytest.mark.parametrize("dtype", NUMERIC)
def test_preprocessing(dtype):
    x = np.array([[-1, -2, -4], [0, 0, 0], [-3, 1, 2]], dtype)
    node_agrees("Scaler", x, offset=[0.5, 1.0, 2.0], scale=[2.0, 3.0, 0.25])
    node_agrees("FeatureVectorizer", x, x, inputdimensions=[2, 5])
    node_agrees("ArrayFeatureExtractor", x, i64([[2], [0]]))
    for norm in "MAX", "L1", "L2":
        model_agrees(node_model("Normalizer", [x], norm=norm), x)


def test_vectors_are_single_samples():
    x = rand(3)
    node_agrees("Scaler", x, offset=[0.5], scale=[2.0])
    node_agrees("Normalizer", x, norm="L2")
    node_agrees("FeatureVectorizer", x, inputdimensions=[4])
    node_agrees("ArrayFeatureExtractor", strings(["a", "b"]), i64([1, 1, 0]))
    node_agrees("LinearRegressor", x, coefficients=numbers(6), targets=2)


def test_binarizer_and_imputer():
    x = np.float32([[np.nan, 1], [0.5, np.nan]])
    node_agrees("Binarizer", np.nan_to_num(x), threshold=0.5)
    assert_same(run(node_model("Binarizer", [i64([0])], threshold=-0.5), i64([-1, 0])), [i64([0, 1])])
    node_agrees("Imputer", x, imputed_value_floats=[7.0, 8.0], replaced_value_float=np.nan)
    node_agrees("Imputer", x, imputed_value_floats=[7.0], replaced_value_float=1.0)
    node_agrees("Imputer", i64([[3, 1], [0, 3]]), imputed_value_int64s=[7, 8], replaced_value_int64=3)


KEYS = {
    "strings": strings(["b", "", "é", "a"]),
    "int64s": i64([5, -(2**62), 0, 3]),
    "floats": np.float32([2, 0, -1, 9]),
}


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("values", KEYS)
def test_label_encoder(keys, values):
    lists = {f"keys_{keys}": KEYS[keys][:3].tolist(), f"values_{values}": KEYS[values][1:].tolist()}
    node_agrees("LabelEncoder", KEYS[keys].reshape(2, 2), **lists)


def test_label_encoder_with_tensors_nan_and_signed_zero():
    tensors = {"keys_tensor": [np.nan, 0.0, 1 + 1e-12], "values_tensor": [1, 2, 3], "default_tensor": [9]}
    tensors = {name: from_array(np.array(values)) for name, values in tensors.items()}
    node_agrees("LabelEncoder", np.array([-np.nan, -0.0, 1, 1 + 1e-12]), version=4, **tensors)


def test_tables_of_every_small_size():
    x = np.arange(-2, 20)
    for count in range(1, 10):
        keys = list(range(2 * count, 0, -2))
        model_agrees(node_model("LabelEncoder", [x], keys_int64s=keys, values_int64s=keys[::-1]), x)


@pytest.mark.parametrize("x", [strings([["a", "c", "b"]]), i64([[1, -1, 0, 7]])])
def test_categories(x):
    node_agrees("CategoryMapper", x, cats_strings=["a", "b", "a"], cats_int64s=[1, 7, 2], default_string="?")
    node_agrees("LabelEncoder", x, version=1, classes_strings=["b", "a"], default_int64=9)


def test_one_hot_encoder():
    node_agrees("OneHotEncoder", strings([["a", "c"]]), cats_strings=["b", "a"])
    node_agrees("OneHotEncoder", np.float32([1.5, np.nan, -0.5, 8]), cats_int64s=[0, 1, 4])
    with pytest.raises(Fail, match="none of the categories"):
        run(node_model("OneHotEncoder", [i64([0])], cats_int64s=[0, 1], zeros=0), i64([1, 2]))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_linear_models(transform):
    x, options = rand(9, 4), {"post_transform": transform, "coefficients": numbers(12), "intercepts": numbers(3)}
    node_agrees("LinearRegressor", x, targets=3, **options)
    node_agrees("LinearClassifier", x, outputs=2, classlabels_strings=["x", "y", "z"], **options)
    options |= {"coefficients": numbers(4), "intercepts": [0.1]}
    node_agrees("LinearClassifier", x, outputs=2, classlabels_ints=[5, 7], **options)


@pytest.mark.parametrize("transform", TRANSFORMS[:3])
@pytest.mark.parametrize("classes", [2, 3])
def test_support_vector_classifiers(transform, classes):
    x, pairs = rand(9, 4), classes * (classes - 1) // 2
    options = {"post_transform": transform, "classlabels_ints": [5, 7, 2][:classes], "kernel_params": [0.3, 1.0, 4.0]}
    model_agrees(node_model("SVMClassifier", [x], 2, coefficients=numbers(4 * classes), rho=[0.1], **options), x)
    options |= {"kernel_type": "POLY", "vectors_per_class": [2] * classes, "support_vectors": numbers(8 * classes)}
    model_agrees(node_model("SVMClassifier", [x], 2, coefficients=numbers(4 * pairs), rho=numbers(pairs), **options), x)


@pytest.mark.parametrize("one_class", [0, 1])
def test_linear_support_vector_regressor(one_class):
    options = {"coefficients": numbers(4), "rho": [0.1], "kernel_params": [0.0] * 3, "one_class": one_class}
    node_agrees("SVMRegressor", rand(9, 4), **options)


@pytest.mark.parametrize("labels", [[7, 2], [1], [3, 9, 4], ["b", "a", "é"], ["a", "b"]])
def test_zip_map(labels):
    name = "classlabels_strings" if isinstance(labels[0], str) else "classlabels_int64s"
    for shape in (4,), (), (0,):
        node_agrees("ZipMap", rand(*shape, len(labels)), **{name: labels})


def map_type(key, item):
    return helper.make_map_type_proto(key, helper.make_tensor_type_proto(item, []))


def test_dict_vectorizer():
    def vectorizer(key, item, **vocabulary):
        return node_model("DictVectorizer", [map_type(key, item)], **vocabulary)

    model_agrees(vectorizer(TensorProto.STRING, TensorProto.FLOAT, string_vocabulary=["a", "b"]), {"b": 1.5, "c": 2.0})
    # onnxruntime's Python binding takes maps to floats only.
    for want in np.array([[0, 0.1]]), strings([["", "two"]]):
        proto = vectorizer(TensorProto.INT64, helper.np_dtype_to_tensor_dtype(want.dtype), int64_vocabulary=[4, 2])
        assert_same(run(proto, {2: want[0, 1]}), [want])


@pytest.mark.parametrize("cast_to", ["TO_FLOAT", "TO_INT64", "TO_STRING"])
@pytest.mark.parametrize("map_form", ["DENSE", "SPARSE"])
def test_cast_map(cast_to, map_form):
    inputs = [map_type(TensorProto.INT64, TensorProto.FLOAT)]
    model_agrees(
        node_model("CastMap", inputs, cast_to=cast_to, map_form=map_form, max_map=5), {3: -2.5, 1: 7.0, 9: 1.0}
    )


def test_cast_map_of_strings():
    proto = node_model("CastMap", [map_type(TensorProto.INT64, TensorProto.STRING)], cast_to="TO_INT64")
    assert_same(run(proto, {2: "-2.5", 0: "41"}), [i64([[41, -2]])])


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("shortest", "longest", "skip"), [(1, 3, 0), (1, 3, 2), (2, 2, 50), (1, 1, 1)])
def test_tf_idf_vectorizer(mode, shortest, longest, skip):
    pool, x = [1, 2, 1, 2, 2, 2, 3, 1, 1, 2, 3, 3, 3, 3], np.random.default_rng(0).integers(0, 4, (3, 30))
    options = {"mode": mode, "min_gram_length": shortest, "max_gram_length": longest, "max_skip_count": skip}
    options |= {"ngram_counts": [0, 2, 8], "ngram_indexes": [3, 0, 6, 1, 2, 5, 4], "weights": numbers(7), "domain": ""}
    model_agrees(node_model("TfIdfVectorizer", [x], pool_int64s=pool, **options), x)
    for words in x.astype(str).astype(object)[0], strings([[], []]):
        model_agrees(node_model("TfIdfVectorizer", [words], pool_strings=list(map(str, pool)), **options), words)


@pytest.mark.parametrize(
    "options",
    [
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": r"\b\w\w+\b", "mark": 1},
        {"tokenexp": r"(a|ab|abc)\b|\d*?", "mincharnum": 2},
        {"tokenexp": "(?i)a|ab"},
        {"tokenexp": "(a)b*"},
        {"tokenexp": "z+", "mark": 1},
        {"tokenexp": "."},
        {"separators": [""], "mark": 1},
        {"separators": [" ", r"\.", ",|, a"], "mincharnum": 2},
        {"separators": ["a|ab"]},
    ],
)
def test_tokenizer(options):
    x = strings([["abc ab, a 123.abcd", ""], ["naïve 中文 ABba", " a\nb "]])
    options = {"mark": 0, "mincharnum": 1, "pad_value": "#", "domain": "com.microsoft"} | options
    for feed in x, x[0], x[:, :0]:
        model_agrees(node_model("Tokenizer", [feed], **options), feed)


@pytest.mark.parametrize(
    ("operator", "options", "error", "message"),
    [
        ("LinearRegressor", {"coefficients": [1.0] * 4}, InvalidArgument, "3 features, and 4 are expected"),
        ("LinearRegressor", {"coefficients": [1.0] * 3, "post_transform": "X"}, InvalidGraph, "post_transform"),
        ("Scaler", {"offset": [1.0] * 2, "scale": [1.0] * 2}, InvalidArgument, "has 2 values"),
        ("Normalizer", {"norm": "L3"}, InvalidGraph, "L3"),
        ("ZipMap", {"classlabels_int64s": [1, 2]}, InvalidArgument, "2 labels"),
        ("LabelEncoder", {"keys_floats": [1.0], "values_int64s": [1, 2]}, InvalidGraph, "1 keys and 2 values"),
        ("LabelEncoder", {"keys_strings": ["a"], "values_int64s": [1]}, InvalidGraph, "not of the input's type"),
    ],
)
def test_bad_attributes(operator, options, error, message):
    with pytest.raises(error, match=message):
        run(node_model(operator, [rand(2, 3)], **options), rand(2, 3))


@pytest.mark.parametrize("index", [-1, 3])
def test_bad_feature_index(index):
    inputs = rand(2, 3), i64([0, index])
    with pytest.raises(InvalidArgument, match="out of range"):
        run(node_model("ArrayFeatureExtractor", inputs), *inputs)
