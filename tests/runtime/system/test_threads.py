"""The system's threads and semaphores."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from jitort import Fail
from jitort.codegen.linker import link
from jitort.codegen.llvm.backend import object_code
from jitort.runtime.system import threads
from jitort.runtime.system.libraries import ARCHITECTURE
from jitort.runtime.system.loading import LoadedImage
from jitort.runtime.system.processor import choose_target

# Its argument points to two semaphores and a result. It uses most of a megabyte of stack.
WORKER = """
declare void @wait_semaphore(ptr, i64)
declare void @post_semaphore(ptr)
declare void @yield_thread()

define ptr @work(ptr %words) {
  %stack = alloca [1000000 x i8]
  store volatile i8 1, ptr %stack
  %second = getelementptr ptr, ptr %words, i64 1
  %result = getelementptr ptr, ptr %words, i64 2
  %go = load ptr, ptr %words
  %done = load ptr, ptr %second
  call void @wait_semaphore(ptr %go, i64 -1)
  call void @yield_thread()
  store i64 42, ptr %result
  call void @post_semaphore(ptr %done)
  ret ptr null
}"""


@pytest.fixture
def work():
    image = LoadedImage(link([object_code(WORKER, choose_target())], [], ARCHITECTURE))
    yield image.address("work")


@pytest.fixture
def semaphores():
    made = [threads.create_semaphore() for _ in range(3)]
    yield made
    for each in made:
        threads.destroy_semaphore(each)


def test_threads_wait_and_wake_each_other(work, semaphores):
    first, second = ((ctypes.c_uint64 * 3)(*semaphores[n : n + 2]) for n in range(2))
    started = [threads.start_thread(work, ctypes.addressof(words)) for words in (first, second)]
    time.sleep(0.05)
    early = first[2], second[2]
    threads.post_semaphore(semaphores[0])
    for each in started:
        threads.join_thread(each)
    assert (early, first[2], second[2]) == ((0, 0), 42, 42)


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS cannot pin threads")
def test_a_thread_is_named_and_pinned(work, semaphores):
    is_linux, words = sys.platform == "linux", (ctypes.c_uint64 * 3)(*semaphores[:2])
    processor = max(os.sched_getaffinity(0)) if is_linux else 0
    before = set(Path("/proc/self/task").glob("*"))
    thread = threads.start_thread(work, ctypes.addressof(words), [processor])
    try:
        if is_linux:
            (task,) = set(Path("/proc/self/task").glob("*")) - before
            assert (task / "comm").read_text() == "jitort-worker\n"
            assert os.sched_getaffinity(int(task.name)) == {processor}
    finally:
        threads.post_semaphore(semaphores[0])
        threads.join_thread(thread)
    assert words[2] == 42


@pytest.mark.parametrize("processor", [-1, 100_000])
def test_a_missing_processor_is_an_error(work, processor):
    with pytest.raises(Fail, match=f"pinned.*{processor}"):
        threads.start_thread(work, 0, [processor])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system has no fork")
def test_hooks_run_around_a_fork():
    script = """
import os
from jitort.runtime.system.threads import on_fork

calls = []
on_fork(lambda: calls.append("before"), lambda: calls.append("parent"), lambda: calls.append("child"))
if os.fork():
    os.wait()
print(*calls)
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"before child\nbefore parent\n"
