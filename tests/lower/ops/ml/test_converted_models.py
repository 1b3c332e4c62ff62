"""Models as skl2onnx and onnxmltools write them."""

import lightgbm
import numpy as np
import onnxmltools
import pytest
import skl2onnx
from ml_support import model_agrees
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import ensemble, linear_model, preprocessing, svm
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

pytestmark = pytest.mark.filterwarnings("ignore")

X = np.random.default_rng(0).standard_normal((300, 6)).astype(np.float32)
VALUE = X[:, 0] * X[:, 1] + X[:, 2]
TARGETS = {
    "value": VALUE,
    "values": np.stack([VALUE, X[:, 3]], 1),
    "two": (VALUE > 0).astype(np.int64),
    "names": np.array(["low", "mid", "high", "top"])[np.digitize(VALUE, [-1, 0, 1])],
}
SMALL = {"n_estimators": 10, "random_state": 0}


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (ensemble.RandomForestClassifier(**SMALL), "two"),
        (ensemble.RandomForestClassifier(**SMALL), "names"),
        (ensemble.ExtraTreesRegressor(**SMALL), "values"),
        (ensemble.GradientBoostingClassifier(**SMALL), "two"),
        (ensemble.GradientBoostingClassifier(**SMALL), "names"),
        (linear_model.LogisticRegression(), "two"),
        (linear_model.LogisticRegression(), "names"),
        (linear_model.Ridge(), "values"),
        (svm.LinearSVC(random_state=0), "names"),
        (svm.SVC(kernel="poly"), "two"),
        (svm.SVC(probability=True, random_state=0), "two"),
        (svm.SVC(probability=True, random_state=0), "names"),
        (svm.SVC(kernel="linear"), "names"),
        (svm.SVR(kernel="sigmoid", gamma=0.01), "value"),
        (svm.OneClassSVM(), "value"),
        (make_pipeline(SimpleImputer(), preprocessing.StandardScaler(), preprocessing.Normalizer()), "value"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_scikit_learn(estimator, target):
    proto = skl2onnx.to_onnx(estimator.fit(X[:200], TARGETS[target][:200]), X[:1])
    model_agrees(proto, X[200:], atol=1e-4 if isinstance(estimator, svm.OneClassSVM) else 1e-5)  # a sum of about 20


@pytest.mark.parametrize("target", ["value", "two", "names"])
def test_lightgbm_with_missing_values_and_categories(target):
    x = X.copy()
    x[:, 2] = np.digitize(x[:, 2], np.linspace(-2, 2, 12)) * 5 % 13
    x[::7, :3] = np.nan
    kind = lightgbm.LGBMRegressor if target == "value" else lightgbm.LGBMClassifier
    estimator = kind(min_child_samples=3, min_data_per_group=3, cat_smooth=1, verbose=-1, n_jobs=1, **SMALL)
    estimator.fit(x[:200], TARGETS[target][:200], categorical_feature=[2])
    model_agrees(onnxmltools.convert_lightgbm(estimator, initial_types=[("x", FloatTensorType([None, 6]))]), x[200:])


def test_one_hot_pipeline():
    x = np.array([["a", "x"], ["b", "y"], ["c", "x"], ["?", "y"]], object)
    pipeline = make_pipeline(preprocessing.OneHotEncoder(handle_unknown="ignore"), linear_model.LogisticRegression())
    model_agrees(skl2onnx.to_onnx(pipeline.fit(x[:3], [0, 1, 1]), x[:1]), x)


def test_text_pipeline():
    texts = ["The cat sat on the mat.", "Dogs chase the cat", "Stocks fell, and bonds rose", "the bonds of the bank"]
    pipeline = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), linear_model.LogisticRegression())
    x = np.array([["THE CAT and the bonds"], [""], ["naïve stocks fell"]], object)
    options = {TfidfVectorizer: {"locale": "C"}}
    model_agrees(skl2onnx.to_onnx(pipeline.fit(texts, ["pets", "pets", "money", "money"]), x[:1], options=options), x)
