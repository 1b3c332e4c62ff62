"""Operators on maps. They run in Python, and whatever can be settled ahead of time is settled here."""

from __future__ import annotations

from collections.abc import Sequence

from jitort.ir.dtypes import BY_NAME
from jitort.ir.errors import InvalidGraph
from jitort.lower.registry import OnHost, Opaque, lowering, on_host
from jitort.lower.tensor import Tensor

on_host("ai.onnx.ml.CastMap")


@lowering("ai.onnx.ml.ZipMap")
def zip_map(x: Tensor, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()) -> None:
    """The keys come sorted, as they do from onnxruntime."""
    if bool(classlabels_int64s) == bool(classlabels_strings):
        raise InvalidGraph("the class labels must be given either as integers or as strings")
    labels = list(classlabels_int64s or classlabels_strings)
    order = sorted(range(len(labels)), key=labels.__getitem__)  # type: ignore[arg-type]
    raise OnHost(labels=[labels[column] for column in order], order=None if order == sorted(order) else order)


@lowering("ai.onnx.ml.DictVectorizer", opaque=True)
def dict_vectorizer(
    x: Tensor | Opaque, *, int64_vocabulary: Sequence[int] = (), string_vocabulary: Sequence[str] = ()
) -> None:
    if not isinstance(x, Opaque) or not x.type.startswith("map("):
        raise InvalidGraph("the input must be declared as a map")
    element = x.type.partition(",")[2].strip(" )").removeprefix("tensor(")
    raise OnHost(vocabulary=list(int64_vocabulary or string_vocabulary), dtype=BY_NAME[element].name)
