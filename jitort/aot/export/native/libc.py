"""What the host imports beyond the driver's needs. glibc has had all of it, outside libdl, since 2.17."""
# mypy: disable-error-code="empty-body"

from __future__ import annotations

from jitort.aot.export.native.structs import Text
from jitort.codegen.llvm.translator import external

NEEDED = "libm.so.6", "libpthread.so.0", "libc.so.6"
DRIVER_NAMES = {"wait_semaphore": "sem_wait", "post_semaphore": "sem_post", "yield_thread": "sched_yield"}
READ_ONLY = 0o2004000  # O_CLOEXEC, and O_NONBLOCK, since a named pipe would wait for a writer


@external
def calloc(count: int, size: int) -> int: ...


@external
def memset(address: int, byte: int, size: int) -> None: ...


@external
def strlen(text: Text) -> int: ...


@external
def strdup(text: Text) -> int: ...


@external
def strrchr(text: Text, letter: int) -> int: ...


@external
def strerror(number: int) -> int: ...


@external
def snprintf(to: int, size: int, format: Text, *rest: object) -> int: ...


@external
def fopen(path: Text, mode: Text) -> int: ...


@external
def fscanf(file: int, format: Text, *rest: int) -> int: ...


@external
def fclose(file: int) -> None: ...


@external
def open(path: Text, flags: int, *rest: int) -> int: ...


@external
def read(descriptor: int, to: int, size: int) -> None: ...


@external
def lseek(descriptor: int, offset: int, whence: int) -> int: ...


@external
def close(descriptor: int) -> None: ...


@external
def mmap(address: int, size: int, protection: int, flags: int, descriptor: int, offset: int) -> int: ...


@external
def munmap(address: int, size: int) -> None: ...


@external
def madvise(address: int, size: int, advice: int) -> None: ...


@external
def getcwd(to: int, size: int) -> int: ...


@external
def realpath(path: int, to: int) -> int: ...


@external
def dl_iterate_phdr(visit: object, argument: object) -> None: ...


@external
def getauxval(key: int) -> int: ...


@external
def clock_gettime(clock: int, to: int) -> None: ...


@external
def getpid() -> int: ...


@external
def sched_getaffinity(process: int, size: int, to: int) -> int: ...


@external
def sem_init(semaphore: int, is_shared: int, count: int) -> None: ...


@external
def sem_destroy(semaphore: int) -> None: ...


@external
def sigfillset(signals: int) -> None: ...


@external
def pthread_sigmask(how: int, signals: int, old: int) -> None: ...


@external
def pthread_create(to: int, attributes: int, function: object, argument: int) -> int: ...


@external
def pthread_join(thread: int, result: int) -> None: ...


@external
def pthread_setname_np(thread: int, name: Text) -> None: ...


@external
def pthread_attr_init(attributes: int) -> None: ...


@external
def pthread_attr_setstacksize(attributes: int, size: int) -> None: ...


@external
def pthread_attr_destroy(attributes: int) -> None: ...


@external
def pthread_mutex_lock(mutex: int) -> None: ...


@external
def pthread_mutex_unlock(mutex: int) -> None: ...


@external
def pthread_key_create(to: int, destructor: object) -> int: ...


@external
def pthread_getspecific(key: int) -> int: ...


@external
def pthread_setspecific(key: int, value: int) -> int: ...
