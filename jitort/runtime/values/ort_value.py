"""OrtValue: a handle on a tensor, sequence, map, optional or sparse tensor. It copies nothing that it need not."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitort.ir import dtypes
from jitort.ir.dtypes import STRING, DType
from jitort.ir.layouts.packing import byte_count, is_packed, pack, unpack
from jitort.runtime.memory.addresses import address_of, bytes_at
from jitort.runtime.values.devices import OrtDevice, OrtMemoryInfo, require_cpu
from jitort.runtime.values.sparse import SparseTensor


@dataclass(frozen=True, eq=False)
class PackedTensor:
    """Elements of under eight bits, as they lie behind an address. In an array each has a byte to itself."""

    memory: np.ndarray
    dtype: DType
    shape: tuple[int, ...]

    @classmethod
    def at_start_of(cls, array: np.ndarray, dtype: DType) -> PackedTensor:
        """As in onnxruntime, the array gives the shape, and its first bytes hold all the elements."""
        return cls(array.ravel().view(np.uint8)[: byte_count(dtype, array.shape)], dtype, array.shape)

    def read(self) -> np.ndarray:
        array = unpack(self.memory, self.dtype, self.shape)
        array.flags.writeable = False  # It is a copy, so a write would be lost.
        return array


_TENSORS = np.ndarray, PackedTensor


class OrtValue:
    """`OrtValue(x)` takes what `run` takes and gives: an array, a list, a dict, None or a SparseTensor."""

    __slots__ = "_content", "_declared"

    def __init__(self, content: Any) -> None:
        self._content = _unwrapped(content)
        self._declared = ""  # the model's word for its type, which an empty sequence or optional cannot show

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: np.ndarray, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """It shares the array's memory, if that is C-contiguous."""
        require_cpu(device_type)
        if not isinstance(numpy_obj, np.ndarray):
            raise RuntimeError(f"ortvalue_from_numpy needs a numpy array, and got a {type(numpy_obj).__name__}")
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: np.ndarray, /, onnx_element_type: int) -> OrtValue:
        """The array's bits, read as another type of the same size, such as bfloat16."""
        dtype = element_type_of(onnx_element_type)
        if dtype is STRING or dtype.itemsize != data.itemsize:
            raise RuntimeError(f"An array of {data.dtype} cannot be read as a tensor({dtype})")
        return cls(PackedTensor.at_start_of(data, dtype) if _is_raw(data, dtype) else data.view(dtype.numpy))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> OrtValue:
        require_cpu(memory_info.name if memory_info else device_type)
        dtype = element_type_of(element_type)
        try:
            if is_packed(dtype):
                extents = np.broadcast_shapes(shape)  # Refuses a negative size.
                return cls(PackedTensor(np.zeros(byte_count(dtype, extents), np.uint8), dtype, extents))
            return cls(np.full(shape, "", object) if dtype is STRING else np.zeros(shape, dtype.numpy))
        except (MemoryError, ValueError) as error:
            raise RuntimeError(f"Cannot allocate a tensor({dtype}) of shape {list(shape)}: {error}") from None

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        """From a capsule, or from an object that has `__dlpack__`."""
        from jitort.runtime.values.dlpack import from_dlpack

        return cls(from_dlpack(data))

    @classmethod
    def ort_value_from_sparse_tensor(cls, sparse_tensor: SparseTensor) -> OrtValue:
        return cls(sparse_tensor)

    def value(self) -> Any:
        """The content, of any kind, as `run` would give it."""
        return self._content.read() if isinstance(self._content, PackedTensor) else self._content

    def numpy(self) -> np.ndarray:
        return self._tensor().view()

    def as_sparse_tensor(self) -> SparseTensor:
        if not self.is_sparse_tensor():
            raise RuntimeError(f"This OrtValue is a {self.data_type()}, and not a sparse tensor")
        return self._content

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, _TENSORS)

    def is_sparse_tensor(self) -> bool:
        return isinstance(self._content, SparseTensor)

    def is_tensor_sequence(self) -> bool:
        return self.data_type().startswith("seq(tensor")

    def data_type(self) -> str:
        if self._declared.startswith("optional(") and self.has_value():
            return self._declared[len("optional(") : -1]
        return self._declared or _type_of(self._content)

    def element_type(self) -> int:
        """The number in ONNX's TensorProto.DataType."""
        name = self.data_type().rstrip(")").rpartition("(")[2]
        if name not in dtypes.BY_NAME:
            raise RuntimeError(f"This OrtValue, a {self.data_type()}, has no element type")
        return dtypes.BY_NAME[name].code

    def shape(self) -> list[int]:
        return self._content.dense_shape() if self.is_sparse_tensor() else list(self._storage().shape)

    def data_ptr(self) -> int:
        storage = self._storage()
        if isinstance(storage, np.ndarray) and is_packed(_element(storage)):
            raise RuntimeError(
                f"This {self.data_type()} shares an array with a byte for each element, and an address stands for "
                "packed ones. Copy it with update_inplace to a value from ortvalue_from_shape_and_type"
            )
        memory = storage.memory if isinstance(storage, PackedTensor) else storage
        return address_of(memory) if memory.size else 0

    def tensor_size_in_bytes(self) -> int:
        return byte_count(_element(self._storage()), self._storage().shape)

    def device_name(self) -> str:
        return "cpu"

    def update_inplace(self, data: np.ndarray | OrtValue) -> None:
        """Copy in as many elements, of the same type."""
        mine, theirs = self._tensor(), OrtValue(data)._tensor()
        if isinstance(data, np.ndarray) and _is_raw(theirs, _element(mine)):
            theirs = PackedTensor.at_start_of(theirs, _element(mine)).read()
        if (mine.dtype, mine.size) != (theirs.dtype, theirs.size):
            raise RuntimeError(
                f"Cannot update {mine.dtype}{list(mine.shape)} in place from {theirs.dtype}{list(theirs.shape)}"
            )
        if isinstance(self._content, PackedTensor):
            self._content.memory[...] = pack(theirs, self._content.dtype)
        else:
            mine[...] = theirs.reshape(mine.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        from jitort.runtime.values.dlpack import to_dlpack

        return to_dlpack(self._tensor(), **options)

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor().__dlpack_device__()

    def __repr__(self) -> str:
        return f"OrtValue({self.data_type()}{self.shape() if self.is_tensor() else ''})"

    def _get_c_value(self) -> OrtValue:
        """Programs reach for onnxruntime's native object by this name, and by the next."""
        return self

    _ortvalue = property(_get_c_value)
    ortvalue_from_shape_and_onnx_type = ortvalue_from_shape_and_type

    def _tensor(self) -> np.ndarray:
        storage = self._storage()
        return storage.read() if isinstance(storage, PackedTensor) else storage

    def _storage(self) -> np.ndarray | PackedTensor:
        if not self.is_tensor():
            raise RuntimeError(f"This OrtValue is a {self.data_type()}, and not a tensor")
        return self._content


class OrtValueVector(list[OrtValue]):
    def push_back(self, value: Any) -> None:
        """An OrtValue, or a DLPack capsule."""
        self.append(value if isinstance(value, OrtValue) else OrtValue.from_dlpack(value))

    def push_back_batch(
        self,
        owners: Sequence[object],
        addresses: Sequence[int],
        element_types: Sequence[Any],
        shapes: Sequence[Sequence[int]],
        devices: Sequence[OrtDevice],
    ) -> None:
        """The caller keeps the memory at these addresses alive."""
        for address, element_type, shape, device in zip(addresses, element_types, shapes, devices, strict=True):
            require_cpu(device)
            self.append(tensor_at(f"value {len(self)}", address, element_type, shape))

    def element_type_at(self, index: int) -> int:
        return self[index].element_type()

    def dlpack_at(self, index: int) -> Any:
        return self[index].to_dlpack()

    def to_dlpacks(self, to_tensor: Callable[[Any], Any] | None) -> list[Any]:
        return [to_tensor(value.to_dlpack()) if to_tensor else value.to_dlpack() for value in self]

    def reserve(self, count: int) -> None:
        """A list manages its own room."""

    def shrink_to_fit(self) -> None:
        """A list manages its own room."""


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    if len(src) != len(dst):
        raise RuntimeError(f"There are {len(src)} sources for {len(dst)} destinations")
    for source, destination in zip(src, dst):
        destination.update_inplace(source)


def tensor_at(name: str, address: int, element_type: Any, shape: Sequence[int]) -> OrtValue:
    dtype = element_type_of(element_type)
    if dtype is STRING or min(shape, default=0) < 0:
        raise RuntimeError(f"{name!r} cannot be bound by address as a tensor({dtype}) of shape {list(shape)}")
    size = byte_count(dtype, tuple(shape))
    if size and not address:
        raise RuntimeError(f"{name!r} cannot be bound to the address 0")
    memory = bytes_at(address, size) if size else np.empty(0, np.uint8)
    if is_packed(dtype):
        return OrtValue(PackedTensor(memory, dtype, tuple(map(int, shape))))
    return OrtValue(memory.view(dtype.numpy).reshape(shape))


def wrap_output(content: Any, declared: str) -> OrtValue:
    if isinstance(content, np.ndarray) and content.itemsize == 1 and is_packed(dtype := _element(content)):
        content = PackedTensor(pack(content, dtype), dtype, content.shape)
    value = OrtValue(content)
    value._declared = "" if value.is_tensor() else declared
    return value


def element_type_of(given: Any) -> DType:
    """From ONNX's number, or from anything that numpy takes for a type."""
    found = dtypes.BY_CODE.get(given) if isinstance(given, int) else dtypes.from_numpy(np.dtype(given))
    if found is None:
        raise RuntimeError(f"{given!r} is not an element type of ONNX")
    return found


def _is_raw(array: np.ndarray, dtype: DType) -> bool:
    """Whether the array is plain bytes, which hold packed elements of the type."""
    return is_packed(dtype) and array.dtype in (np.uint8, np.int8)


def _unwrapped(content: Any) -> Any:
    match content:
        case OrtValue():
            return content._content
        case np.ndarray() if content.dtype.kind == "U":
            return content.astype(object, order="C")
        case np.ndarray():
            element_type_of(content.dtype)
            return np.asarray(content, order="C")
        case list():
            if not all(isinstance(item, OrtValue | np.ndarray | list | dict) for item in content):
                raise RuntimeError("The items of a sequence must be arrays, lists, dicts or OrtValues")
            return [OrtValue(item).value() for item in content]
        case dict() | PackedTensor() | SparseTensor() | None:
            return content
    raise RuntimeError(f"An OrtValue cannot hold a {type(content).__name__}")


def _type_of(content: Any) -> str:
    match content:
        case SparseTensor():
            return content.data_type()
        case None:
            return "optional()"
        case list():
            return f"seq({_type_of(content[0]) if content else ''})"
        case dict():
            return "".join(f"map({_element(k)},{_type_of(v)})" for k, v in list(content.items())[:1]) or "map()"
    return f"tensor({_element(content)})"


def _element(content: Any) -> DType:
    if isinstance(content, PackedTensor):
        return content.dtype
    if isinstance(content, np.ndarray | np.generic) and content.dtype.kind != "U":
        return element_type_of(content.dtype)
    return STRING if isinstance(content, str) else dtypes.FLOAT32 if isinstance(content, float) else dtypes.INT64
