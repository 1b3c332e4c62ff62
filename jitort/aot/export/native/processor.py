"""Chooses the best program that the processor can run, and counts its cores, as `runtime.system` does for Python."""

from __future__ import annotations

from jitort.aot.export.native.libc import calloc, fclose, fopen, fscanf, getauxval, sched_getaffinity, snprintf
from jitort.aot.export.native.messages import say, the_model
from jitort.aot.export.native.structs import Feature, Program, Question, Text
from jitort.codegen.driver.primitives import free, from_int32
from jitort.codegen.llvm.translator import address_named, address_of, call_address
from jitort.ir.compiled.structs import WORD, Words

_REGISTER = 0xFFFF_FFFF
_SET_WORDS = 128  # with a bit for each processor
_SIBLINGS = b"/sys/devices/system/cpu/cpu%ld/topology/thread_siblings_list"


def choose_program(message: int) -> Program:
    program = last = the_model().programs
    while program:
        if not lacking(program.features):
            return program
        program, last = program.next, program
    say(message, b"This processor is too old for the library, whose least target is %s. It lacks", last.target)
    feature = first = lacking(last.features)
    while feature:
        say(message, b" %s" if feature == first else b", %s", feature.name)
        feature = lacking(feature.next)
    say(message, b". Export the model with a lesser --cpu too")
    return Program(0)


def lacking(feature: Feature) -> Feature:
    """The first from there on."""
    while feature and call_address(the_model().has_feature, feature):
        feature = feature.next
    return feature


def has_arm_feature(feature: Feature) -> int:
    return getauxval(feature.question.leaf) >> feature.bit & 1


def has_x86_feature(feature: Feature) -> int:
    if not answer_to(feature.question)[feature.bit // 64] >> feature.bit % 64 & 1:
        return False
    if not feature.state:
        return True
    return has_x86_feature(feature.saving) and call_address(address_named("xgetbv")) & feature.state == feature.state


def answer_to(question: Question) -> Words:
    """It is kept, since a hypervisor traps each one."""
    answer = Words(address_of(question.low))
    if not question.is_answered:
        question.is_answered = True
        if not question.bound or answer_to(question.bound)[0] & _REGISTER >= (question.subleaf or question.leaf):
            question.low, question.high = question.leaf, question.subleaf
            call_address(address_named("cpuid"), answer)
    return answer


def default_threads() -> int:
    """One for each physical core that the process may use, and no more than its container's quota pays for."""
    allowed = Words(calloc(3 * _SET_WORDS, WORD))
    if not allowed:
        return 1
    cores, spare, count = allowed[_SET_WORDS:], allowed[2 * _SET_WORDS :], 0
    sched_getaffinity(0, _SET_WORDS * WORD, allowed.address)
    for processor in range(64 * _SET_WORDS):
        if allowed[processor // 64] >> processor % 64 & 1:
            snprintf(address_of(spare[2]), (_SET_WORDS - 2) * WORD, _SIBLINGS, processor)
            core = spare[0] % (64 * _SET_WORDS) if read_numbers(address_of(spare[2]), spare) else processor
            count += not cores[core // 64] >> core % 64 & 1
            cores[core // 64] |= 1 << core % 64
    has_quota = read_numbers(b"/sys/fs/cgroup/cpu.max", spare) == 2 or (
        read_numbers(b"/sys/fs/cgroup/cpu/cpu.cfs_quota_us", spare)
        and read_numbers(b"/sys/fs/cgroup/cpu/cpu.cfs_period_us", spare[1:])
    )
    if has_quota and spare[0] > 0 and spare[1] > 0:
        count = min(count, (spare[0] - 1) // spare[1] + 1)
    free(allowed.address)
    return max(count, 1)


def read_numbers(path: Text, numbers: Words) -> int:
    """How many the file starts with, up to two."""
    file = fopen(path, b"re")
    if not file:
        return 0
    count = from_int32(fscanf(file, b"%ld %ld", numbers.address, address_of(numbers[1])))
    fclose(file)
    return max(count, 0)
