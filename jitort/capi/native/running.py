"""Runs and bindings.

A run stays here if it has a plan, and the driver needs nothing but a workspace. Anything else starts again in Python,
which compiles, runs host steps, and finds the words for errors.
"""

from __future__ import annotations

from jitort.capi.layout import (
    IN_PYTHON,
    NO_TWIN,
    NOT_THE_CPU,
    OVERLAPS,
    Allocator,
    Call,
    Code,
    IoBinding,
    Kind,
    MemoryInfo,
    Plan,
    Runner,
    Runners,
    RunOptions,
    Session,
    Value,
    ValueList,
)
from jitort.capi.native.handles import allocate_aligned, drop, failure, hold, invalid, out_of_memory
from jitort.capi.native.system import calloc, same_text, shared
from jitort.capi.native.tensors import element_bits, holds_numbers, new_tensor, with_data_from
from jitort.codegen.driver.interpreter import abandon, begin, drive, free_frames
from jitort.codegen.driver.primitives import atomic_add, atomic_load, atomic_swap, free, memmove, publish, realloc
from jitort.codegen.driver.values import new_value, set_value
from jitort.codegen.llvm.translator import address_of, call_address
from jitort.ir.compiled.abi import SHARED, Status, Values
from jitort.ir.compiled.abi import Run as DriverRun
from jitort.ir.compiled.abi import Value as DriverValue
from jitort.ir.compiled.structs import WORD, Words

_MOST_SPARE = 1 << 28  # bytes of a workspace


def Run(
    session: Session,
    options: RunOptions,
    input_names: Words,
    inputs: ValueList,
    input_count: int,
    output_names: Words,
    output_count: int,
    outputs: ValueList,
) -> int:
    runner = take_runner(session.runners)
    if not runner:
        return out_of_memory()
    call = runner.call
    call.input_names, call.inputs, call.input_count = input_names, inputs, input_count
    call.output_names, call.outputs, call.output_count = output_names, outputs, output_count
    return run_on(runner, session, options, call)


def RunWithBinding(session: Session, options: RunOptions, binding: IoBinding) -> int:
    runner = take_runner(session.runners)
    return run_on(runner, session, options, binding.call) if runner else out_of_memory()


def run_on(runner: Runner, session: Session, options: RunOptions, call: Call) -> int:
    """It gives the runner back."""
    status, run = IN_PYTHON, runner.run
    plan = Plan(0) if options and (options.needs_python or options.terminate) else find_plan(session, call)
    if plan and reserve_outputs(runner, 2 * plan.request.output_count + call.output_count):
        atomic_add(address_of(session.running), 1)
        run.pool, run.entropy, run.functions = session.pool, session.entropy, session.functions
        run.wanted, run.destinations = plan.request.wanted, runner.outputs[plan.request.output_count :]
        if enter_values(runner, plan, call):
            status = drive_to_end(run, plan, options)
        if status == Code.OK:
            status = deliver(runner, plan, call, ValueList(run.destinations[plan.request.output_count :].address))
        abandon(run)
        for n in range(2 * plan.request.output_count):
            set_value(run, runner.outputs, n, DriverValue(0))
        atomic_add(address_of(session.running), -1)
    if not session.runners.keeps_workspaces or (options and options.shrinks):
        free_workspace(run)
    publish(address_of(runner.is_taken), False)
    return status


def drive_to_end(run: DriverRun, plan: Plan, options: RunOptions) -> int:
    while not options or not atomic_load(address_of(options.terminate)):
        match drive(run):
            case Status.DONE:
                return Code.OK
            case Status.PAUSED:
                continue
            case Status.NEEDS_WORKSPACE:
                if not grow_workspace(run):
                    return IN_PYTHON
            case Status.NEEDS_HOST:
                plan.is_usable = False
                return IN_PYTHON
            case _:
                return IN_PYTHON
    return failure(Code.FAIL, b"Exiting due to terminate flag being set to true.")


# Plans


def find_plan(session: Session, call: Call) -> Plan:
    plan = Plan(atomic_load(address_of(session.plans)))
    while plan and not (has_names(plan, call) and has_values(plan, call)):
        plan = plan.next
    return plan if plan and plan.is_usable else Plan(0)


def has_names(plan: Plan, call: Call) -> int:
    return (
        plan.input_count == call.input_count
        and plan.output_count == call.output_count
        and are_same_names(plan.input_names, call.input_names, call.input_count)
        and are_same_names(plan.output_names, call.output_names, call.output_count)
    )


def are_same_names(known: Words, given: Words, count: int) -> int:
    for n in range(count):  # noqa: SIM110
        if not given or not same_text(known[n], given[n]):
            return False
    return True


def has_values(plan: Plan, call: Call) -> int:
    for n in range(call.input_count):
        if not call.inputs or not is_plain(call.inputs[n]):
            return False
    for n in range(call.output_count):
        if call.outputs[n] and not is_plain(call.outputs[n]):
            return False
        if twin_of(call, n) != plan.twins[n]:
            return False
    return True


def is_plain(value: Value) -> int:
    """Whether the driver can take its memory as it is."""
    return value.address and value.kind == Kind.Value and holds_numbers(value) and element_bits(value.type) >= 8


def twin_of(call: Call, output: int) -> int:
    """As in `Plan.twins`. It is OVERLAPS if the output shares memory in any other way."""
    value, twin = call.outputs[output], NO_TWIN
    for n in range(call.input_count if value else 0):
        given = call.inputs[n]
        if overlap(value, given):
            if twin != NO_TWIN or value.data != given.data or not fits(value, given.type, given.shape, given.rank):
                return OVERLAPS
            twin = n
    for n in range(output if value else 0):
        if call.outputs[n] and overlap(value, call.outputs[n]):
            return OVERLAPS
    return twin


def overlap(a: Value, b: Value) -> int:
    return a.data < b.data + b.size and b.data < a.data + a.size and a.size and b.size


def fits(value: Value, type: int, shape: Words, rank: int) -> int:
    if value.type != type or value.rank != rank:
        return False
    for axis in range(rank):  # noqa: SIM110
        if value.shape[axis] != shape[axis]:
            return False
    return True


# Into the driver, and out of it


def enter_values(runner: Runner, plan: Plan, call: Call) -> int:
    run = runner.run
    frame = begin(run, plan.request.dispatch, call.input_count, runner.outputs)
    for n in range(call.input_count if frame else 0):
        frame.values[n] = borrowed(call.inputs[plan.sources[n]])
        if not frame.values[n]:
            return False
    for n in range(call.output_count):
        if call.outputs[n] and plan.twins[n] == NO_TWIN:
            set_value(run, run.destinations, plan.request.asked[n], borrowed(call.outputs[n]))
    return frame.address


def borrowed(tensor: Value) -> DriverValue:
    value = new_value(tensor.type, tensor.rank)
    if value:
        value.data, value.claim = tensor.data, SHARED
        memmove(value.shape.address, tensor.shape.address, tensor.rank * WORD)
    return value


def deliver(runner: Runner, plan: Plan, call: Call, results: ValueList) -> int:
    """All results are secured before any is copied, since one may still lie where another is to go."""
    status: int = Code.OK
    for n in range(call.output_count):
        value, given, results[n] = runner.outputs[plan.request.asked[n]], call.outputs[n], Value(0)
        does_fit = value and given and fits(given, value.type, value.shape, value.rank)
        if not value or (given and not does_fit and not (call.are_replaceable and call.are_replaceable[n])):
            status = IN_PYTHON
        elif not does_fit or given.data != value.data:
            results[n] = as_tensor(value)
            status = status if results[n] else IN_PYTHON
    for n in range(call.output_count):
        result, given = results[n], call.outputs[n]
        if result and status == Code.OK:
            if given and fits(given, result.type, result.shape, result.rank):
                memmove(given.data, result.data, result.size)
            else:
                call.outputs[n], result = result, given
        drop(result)
    return status


def as_tensor(value: DriverValue) -> Value:
    """It takes over the value's memory, if that is the value's own."""
    tensor = new_tensor(value.type, value.shape, value.rank) if element_bits(value.type) >= 8 else Value(0)
    if tensor and value.memory:
        tensor.data, tensor.memory, value.memory = value.data, value.memory, 0
        return tensor
    tensor = with_data_from(shared().allocator, tensor)
    if tensor:
        memmove(tensor.data, value.data, tensor.size)
    return tensor


# Runners


def take_runner(runners: Runners) -> Runner:
    """The list only grows, so it needs no lock. Whoever meets it half linked merely adds to it."""
    runner = Runner(atomic_load(address_of(runners.first)))
    while runner and atomic_swap(address_of(runner.is_taken), True):
        runner = Runner(atomic_load(address_of(runner.next)))
    if not runner:
        runner = Runner(calloc(1, Runner.SIZE + Call.SIZE + DriverRun.SIZE))
        if runner:
            runner.is_taken, runner.call = True, Call(runner.address + Runner.SIZE)
            runner.run = DriverRun(runner.call.address + Call.SIZE)
            publish(address_of(runner.next), atomic_swap(address_of(runners.first), runner.address))
    return runner


def reserve_outputs(runner: Runner, words: int) -> int:
    if words > runner.capacity:
        block = realloc(runner.outputs.address, words * WORD)
        if not block:
            return False
        runner.outputs, runner.capacity = Values(block), words
    for n in range(words):
        runner.outputs[n] = DriverValue(0)
    return True


def grow_workspace(run: DriverRun) -> int:
    """Room to spare saves a slowly growing shape an allocation for every call."""
    size = run.detail + min(run.detail, _MOST_SPARE) if run.workspace else run.detail
    free_workspace(run)
    run.workspace = allocate_aligned(Allocator(0), size)
    run.workspace_bytes = size if run.workspace else 0
    return run.workspace


def free_workspace(run: DriverRun) -> None:
    free(run.workspace)
    run.workspace, run.workspace_bytes = 0, 0


def free_runners(runners: Runners) -> None:
    while runners.first:
        runner, runners.first = runners.first, runners.first.next
        free_workspace(runner.run)
        free_frames(runner.run)
        free(runner.outputs.address)
        free(runner.address)


# Bindings


def BindInput(binding: IoBinding, name: int, value: Value) -> int:
    call = binding.call
    position = place_of(name, call.input_names, address_of(call.input_count), call.inputs, binding.session.input_names)
    if position < 0:
        return IN_PYTHON
    replace(call.inputs, position, value)
    return Code.OK


def BindOutput(binding: IoBinding, name: int, value: Value) -> int:
    call, known = binding.call, binding.session.output_names
    position = place_of(name, call.output_names, address_of(call.output_count), call.outputs, known)
    if position < 0:
        return IN_PYTHON
    replace(call.outputs, position, value)
    call.are_replaceable[position] = not value
    return Code.OK


def BindOutputToDevice(binding: IoBinding, name: int, info: MemoryInfo) -> int:
    return invalid(NOT_THE_CPU) if info.device_type else BindOutput(binding, name, Value(0))


def place_of(name: int, names: Words, count: int, values: ValueList, known: Words) -> int:
    """A name that is not bound yet is added. It is -1 if the model has no such name."""
    bound = Words(count)[0]
    for n in range(bound):
        if same_text(names[n], name):
            return n
    while known[0] and not same_text(known[0], name):
        known = known[1:]
    if not known[0]:
        return -1
    names[bound], values[bound], Words(count)[0] = known[0], Value(0), bound + 1
    return bound


def replace(values: ValueList, position: int, value: Value) -> None:
    old, values[position] = values[position], Value(hold(value))
    drop(old)


def GetBoundOutputValues(binding: IoBinding, allocator: Allocator, out: Words, count: Words) -> int:
    call, out[0], count[0] = binding.call, 0, 0
    for n in range(call.output_count):
        if not call.outputs[n]:
            return failure(Code.FAIL, b"An output that is bound to a device has no value before a run")
    if call.output_count:
        values = Words(call_address(allocator.alloc, allocator, call.output_count * WORD))
        if not values:
            return out_of_memory()
        for n in range(call.output_count):
            values[n] = hold(call.outputs[n])
        out[0], count[0] = values.address, call.output_count
    return Code.OK


def SynchronizeBoundInputs(binding: IoBinding) -> None:
    """On a CPU there is nothing to wait for."""


def SynchronizeBoundOutputs(binding: IoBinding) -> None:
    """On a CPU there is nothing to wait for."""
