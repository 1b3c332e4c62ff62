"""Makes up inputs that real models accept, going by the names that exporters give to inputs and dimensions."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jitort.ir import dtypes
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.errors import InvalidArgument
from jitort.runtime.values.feeds import split_type

_USUAL_SIZE = 64  # Image networks want a multiple of 32.
_TOKENS = 30  # Even vocabularies of letters have this many.
_SAMPLE_RATE, _SAMPLES = 16000, 512
_RATE = "^sr$|sampl.*rate"
_WORDS = "the of and a to in is that it for on with as file number return value time".split()  # noqa: SIM905


# For an input that holds indices, the extents of the axes that they index: fixed, or named like an open dimension.
Tables: TypeAlias = Mapping[str, Sequence[int | str]]


class Sizes(NamedTuple):
    by_name: dict[str, int]
    tokens: int  # in this run
    past: int  # tokens in the key-value cache
    tables: Tables = MappingProxyType({})


def dimension_name(info: ValueInfo, axis: int) -> str:
    """The model's own name for it, or one like `image:2`. It is empty if the size is fixed."""
    declared = (info.shape or ())[axis]
    return "" if isinstance(declared, int) else declared or f"{info.name}:{axis}"


def open_axes(infos: Iterable[ValueInfo]) -> Iterator[tuple[str, ValueInfo, int]]:
    """Each axis whose size is open, after the name of its dimension."""
    for info in infos:
        for axis in range(len(info.shape or ())):
            if name := dimension_name(info, axis):
                yield name, info, axis


def open_dimensions(infos: Iterable[ValueInfo]) -> list[str]:
    return list(dict.fromkeys(name for name, _, _ in open_axes(infos)))


def require_open(infos: Iterable[ValueInfo], asked: Iterable[str]) -> None:
    names = open_dimensions(infos)
    if unknown := [name for name in asked if name not in names]:
        raise InvalidArgument(f"The model's inputs have no open dimension {unknown[0]!r}. They have {names}")


def sizes_in(infos: Iterable[ValueInfo], feed: Mapping[str, Any]) -> dict[str, int]:
    """The sizes that the arrays of an admitted feed give to open dimensions."""
    arrays = [info for info in infos if isinstance(feed.get(info.name), np.ndarray)]
    return {name: feed[info.name].shape[axis] for name, info, axis in open_axes(arrays)}


def choose_sizes(infos: Sequence[ValueInfo], dims: Mapping[str, int], given: Mapping[str, Any]) -> Sizes:
    require_open(infos, dims)
    settled = sizes_in(infos, given)
    for name, size in dims.items():
        if size < 0:
            raise InvalidArgument(f"The dimension {name!r} cannot have the negative size {size}")
        if settled.setdefault(name, size) != size:
            raise InvalidArgument(f"The dimension {name!r} cannot be {size}: the inputs make it {settled[name]}")
    sizes, length = dict(settled), _SAMPLES if any(_named(info, _RATE) for info in infos) else _USUAL_SIZE
    for name, info, axis in open_axes(infos):
        sizes.setdefault(name, _usual_size(name, info, axis, length))
    chosen = sizes_of(infos, sizes)
    totals = {name: chosen.past + chosen.tokens for name in total_lengths(infos) if name not in settled}
    return chosen._replace(by_name=sizes | totals)


def cache_lengths(infos: Sequence[ValueInfo]) -> set[str]:
    return {name for name, info, axis in open_axes(infos) if _is_past(name, info, axis)}


def total_lengths(infos: Sequence[ValueInfo]) -> list[str]:
    """A decoder's mask covers the cache too, whether exporters call that `total` or `past_sequence_length + 1`."""
    others = open_dimensions(info for info in infos if not _named(info, "mask"))
    return [name for name in open_dimensions(infos) if name not in others] if cache_lengths(infos) else []


def sizes_of(infos: Sequence[ValueInfo], by_name: dict[str, int]) -> Sizes:
    texts = (info for info in infos if info.shape and "int" in info.type and not _named(info, "mask|len"))
    embedded = (by_name[name] for name, info, axis in open_axes(infos) if axis and not _named(info, "mask|past"))
    tokens = next((shape_of(info, by_name)[-1] for info in texts), next(embedded, _USUAL_SIZE))
    past = next((by_name[name] for name, info, axis in open_axes(infos) if _is_past(name, info, axis)), 0)
    return Sizes(by_name, tokens, past)


def make_up(info: ValueInfo, sizes: Sizes) -> Any:
    kind, element = split_type(info.type)
    if kind == "optional":
        return None
    if kind != "tensor" or info.shape is None:
        raise InvalidArgument(f"The input {info.name!r} is no tensor of a known rank, so it needs a sample")
    shape, dtype = shape_of(info, sizes.by_name), dtypes.BY_NAME[element]
    random = np.random.default_rng(zlib.crc32(ascii(info.name).encode()))
    try:
        return np.array(np.broadcast_to(_elements(info, dtype, shape, sizes, random), shape), dtype.numpy, order="C")
    except (MemoryError, ValueError):
        raise InvalidArgument(f"The input {info.name!r} of shape {shape} does not fit in memory") from None


def _elements(info: ValueInfo, dtype: dtypes.DType, shape: list[int], sizes: Sizes, random: np.random.Generator) -> Any:
    if dtype is dtypes.STRING:
        return random.choice([" ".join(random.choice(_WORDS, 6)) for _ in range(16)], shape).astype(object)
    if _named(info, "mask"):
        return 1
    if dtype.is_float:
        is_positive = _named(info, "scale|speed|temperature|(^|_)var")
        return random.uniform(0.5, 1, shape) if is_positive else random.standard_normal(shape, np.float32)
    if _named(info, "use_cache"):
        return sizes.past > 0
    if _named(info, _RATE):
        return _SAMPLE_RATE
    if _named(info, "(^|_)len|length"):
        return sizes.past if _named(info, "past") else sizes.tokens
    if _named(info, "position") and shape:
        return sizes.past + np.arange(shape[-1])
    if _named(info, "type|segment"):
        return 0
    extents = [each if isinstance(each, int) else sizes.by_name[each] for each in sizes.tables.get(info.name, ())]
    if extents and min(extents) > 0:
        return random.integers(0, min(*extents, int(dtype.highest) + 1), shape)
    if dtype.bits <= 8:
        return random.integers(int(dtype.lowest), int(dtype.highest) + 1, shape)
    return random.integers(0, _TOKENS if _named(info, "ids|token|bytes") else 2, shape)  # Else it may be an index.


def _usual_size(name: str, info: ValueInfo, axis: int, length: int) -> int:
    if "batch" in name.lower():
        return 1
    if _is_past(name, info, axis):
        return 0
    is_batch = axis == 0 or (axis == 1 and _named(info, r"^(state|[hc]0?)$"))  # as in a recurrent layer's state
    return 1 if is_batch and not re.search("seq|len", name.lower()) else length


def _is_past(name: str, info: ValueInfo, axis: int) -> bool:
    is_cache = _named(info, "past") and not _named(info, "encoder")
    return is_cache and axis == len(info.shape or ()) - 2 and "batch" not in name.lower()


def shape_of(info: ValueInfo, sizes: Mapping[str, int]) -> list[int]:
    declared = enumerate(info.shape or ())
    return [size if isinstance(size, int) else sizes[dimension_name(info, axis)] for axis, size in declared]


def _named(info: ValueInfo, pattern: str) -> bool:
    return re.search(pattern, info.name.lower()) is not None
