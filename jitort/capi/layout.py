"""The structs that the C API's native code and its Python share. A client sees only their addresses."""

from __future__ import annotations

from enum import IntEnum

from jitort.ir.compiled.abi import Pool, Request, Run, Values
from jitort.ir.compiled.structs import Array, Struct, Words

IN_PYTHON = 1  # A native function gives it in place of a status, to leave the call to Python.
NO_TWIN, OVERLAPS = -1, -2  # see `Plan.twins`
THROWN = 0x7468726F776E2121  # the mark of a call that has ended in a C++ exception: see `guard`
NOT_THE_CPU = b"jitort has memory only on the CPU, and the memory info names another device"
MOST_RANK = 64  # numpy's


class Kind(IntEnum):
    """The first word of a handle. The numbers are unlikely to lie behind another pointer."""

    Status = 0x6A69746F72740000
    Env = Status + 1
    SessionOptions = Status + 2
    Session = Status + 3
    RunOptions = Status + 4
    Value = Status + 5
    TypeInfo = Status + 6  # It stands for the infos of tensors, sequences, maps and optionals too.
    MemoryInfo = Status + 7
    IoBinding = Status + 8
    ModelMetadata = Status + 9
    ThreadingOptions = Status + 10
    ArenaCfg = Status + 11
    Container = Status + 12  # of prepacked weights
    CustomOpDomain = Status + 13
    KernelInfo = Status + 14
    KernelContext = Status + 15
    OpAttr = Status + 16
    Op = Status + 17
    Logger = Status + 18
    LoraAdapter = Status + 19
    KeyValuePairs = Status + 20
    EpDevice = Status + 21
    HardwareDevice = Status + 22


class Code(IntEnum):
    OK, FAIL, INVALID_ARGUMENT, RUNTIME_EXCEPTION, NOT_IMPLEMENTED = 0, 1, 2, 6, 9


class Form(IntEnum):
    """ONNXType."""

    UNKNOWN, TENSOR, SEQUENCE, MAP, OPAQUE, SPARSE_TENSOR, OPTIONAL = range(7)


class Check(IntEnum):
    """What the gate does with an argument. It may also be a `Kind`, which is negative if null is allowed."""

    NONE, INT, BOOL, NOT_NULL = range(4)


class Handle(Struct):
    """The fields of a subclass follow these. It lies on the C heap, and goes with its last reference."""

    kind: int
    references: int
    object: int  # Python's side of it, if it has one
    memory: int  # a block of the C heap that goes with it

    def __init_subclass__(cls) -> None:
        cls.__annotations__ = Handle.__annotations__ | cls.__annotations__
        super().__init_subclass__()


class Status(Handle):
    code: int
    message: int


class MemoryInfo(Handle):
    name: int
    allocator_type: int
    id: int
    memory_type: int
    device_type: int  # 0 for the CPU
    device_memory_type: int
    vendor: int


class Allocator(Struct):
    """OrtAllocator, whose layout is the header's. One of an old version ends after `info`."""

    version: int
    alloc: int
    free: int
    info: int
    reserve: int
    get_stats: int
    alloc_on_stream: int


class Value(Handle):
    """A tensor of numbers is all here. The content of any other value is its `object`."""

    form: int
    type: int  # of its elements
    rank: int
    shape: Words
    data: int
    size: int  # in bytes
    allocator: Allocator  # that takes the data back, if any does
    info: MemoryInfo  # 0 for the default allocator's
    is_empty: int  # an optional without a value


class ValueList(Array[Value]):
    ITEM = Value


class TypeInfo(Handle):
    """Its `object`, if it has one, has the names of dimensions and the types within."""

    form: int
    type: int  # of a tensor's elements, or of a map's keys
    rank: int
    shape: Words
    has_shape: int


class RunOptions(Handle):
    terminate: int
    shrinks: int  # whether the workspace is freed after the run
    needs_python: int


class Plan(Struct):
    """How to run natively with these names. Python adds one once it has made such a run itself."""

    next: Plan
    is_usable: int
    input_names: Words
    input_count: int
    output_names: Words
    output_count: int
    twins: Words  # for each output, the input whose very memory the caller gives for it, or else NO_TWIN
    sources: Words  # for each argument of the first stage, its place among the inputs
    request: Request


class Call(Struct):
    """The values of a run. An output that is 0 is made by the run."""

    input_names: Words
    inputs: ValueList
    input_count: int
    output_names: Words
    outputs: ValueList
    output_count: int
    are_replaceable: Words  # for each output, whether one of another shape may take its place; 0 if none may


class Runner(Struct):
    """The memory for one native run at a time."""

    next: Runner
    is_taken: int
    call: Call
    run: Run
    outputs: Values  # of the graph. The same block holds the destinations, and the results
    capacity: int  # of that block, in words


class Runners(Struct):
    """Sessions that share an arena share these."""

    first: Runner
    keeps_workspaces: int


class Session(Handle):
    plans: Plan
    runners: Runners
    running: int  # how many native runs are under way
    pool: Pool
    entropy: Words
    functions: int
    input_names: Words  # C strings, and then 0
    output_names: Words


class IoBinding(Handle):
    session: Session
    call: Call  # Its lists have room for all of the model's names.


class Slot(Struct):
    function: int  # the native one, if there is one
    gives_status: int
    count: int
    checks: Words


class Slots(Array[Slot]):
    ITEM = Slot


class Shared(Struct):
    """There is one in a process."""

    slots: Slots
    bridge: int  # the Python function that takes a call
    exception: int  # the class Exception
    allocator: Allocator
    info: MemoryInfo  # of that allocator
    out_of_memory: Status
    element_bits: Words  # by ONNX's number; 0 for strings and for what is no type
    type_count: int
