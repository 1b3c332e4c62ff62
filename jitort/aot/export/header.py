"""Writes the C header of an exported model."""

from __future__ import annotations

import re
from collections.abc import Sequence
from string import Template

from jitort.aot.export.native.session import MOST_THREADS
from jitort.aot.export.native.structs import MOST_RANK
from jitort.aot.export.programs import Program
from jitort.ir import dtypes
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.errors import InvalidArgument
from jitort.runtime.values.feeds import split_type
from jitort.runtime.version import __version__

# With these, the library, the header or a function such as `sem_open` would hide the system's own.
_TAKEN = {"c", "m", "dl", "rt", "pthread", "gcc", "gcc_s", "stdint", "features"}
_TAKEN |= {"aio", "argp", "fts", "fts64", "gai", "iconv", "mq", "pidfd", "sem", "shm", "svc"}
_LONGEST_NAME = 100

_HEADER = Template("""\
/* The model $name, exported by jitort $version for $targets.
 *
 * Link with -l$name, and keep $name.weights beside lib$name.so.
 *
 * Inputs:
$inputs
 *
 * Outputs:
$outputs
 */
#ifndef JITORT_EXPORTED_${name}_H
#define JITORT_EXPORTED_${name}_H

#include <stdint.h>

#ifndef JITORT_TENSOR_DEFINED
#define JITORT_TENSOR_DEFINED
/* The data is row-major, with no gaps. An element of fewer than eight bits has a byte to itself. */
typedef struct { void *data; int32_t type, rank; int64_t shape[$most_rank]; } jitort_tensor;  /* type: ONNX's number */
#endif

#ifdef __cplusplus
extern "C" {
#endif

enum { ${name}_input_count = $input_count, ${name}_output_count = $output_count };

/* One thread at a time may use a session. All sessions share the weights. */
typedef struct ${name}_session ${name}_session;

/* Takes up to $most_threads threads, or 0 for one on each core. NULL on failure, and ${name}_error(NULL) says why. */
${name}_session *${name}_open(int threads);

/* Tensors are in the order above. The inputs are only read, and may be the outputs of the last run. The outputs are
 * filled in, and their data belongs to the session until its next run.
 * Gives 0, or 2 for a bad argument, or 1 for any other failure. The session stays usable. */
int ${name}_run(${name}_session *, const jitort_tensor *inputs, jitort_tensor *outputs);

/* Why the session's last run failed, or with NULL why this thread's last open did. */
const char *${name}_error(${name}_session *);

void ${name}_close(${name}_session *);

#ifdef __cplusplus
}
#endif

#endif
""")


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or len(name) > _LONGEST_NAME:
        raise InvalidArgument(
            f"The name {name!r} cannot begin the names of C functions: it must be a letter, and then up to "
            f"{_LONGEST_NAME - 1} letters, digits and underscores"
        )
    if name in _TAKEN:
        raise InvalidArgument(f"The name {name!r} would clash with the C library's own. Choose another")


def header_text(name: str, programs: Sequence[Program]) -> str:
    inputs, outputs = programs[0].inputs, programs[0].outputs
    return _HEADER.substitute(
        name=name,
        version=__version__,
        targets=", ".join(program.target.name for program in programs),
        inputs=_listed(inputs),
        outputs=_listed(outputs),
        input_count=len(inputs),
        output_count=len(outputs),
        most_rank=MOST_RANK,
        most_threads=MOST_THREADS,
    )


def declaration(info: ValueInfo) -> str:
    """Such as `float[batch, 3]`."""
    sizes = ["..."] if info.shape is None else ["?" if size in (None, "") else str(size) for size in info.shape]
    return f"{split_type(info.type)[1] or 'tensor'}[{', '.join(sizes)}]"


def _listed(infos: Sequence[ValueInfo]) -> str:
    lines = []
    for position, info in enumerate(infos):
        dtype = dtypes.BY_NAME.get(split_type(info.type)[1])
        number = f", type {dtype.code}" if dtype else ""
        lines.append(f" *   {position}  {_in_comment(info.name)}: {_in_comment(declaration(info))}{number}")
    return "\n".join(lines) or " *   none"


def _in_comment(text: str) -> str:
    """It can neither end the comment or its line, nor start a comment or a trigraph."""
    return re.sub(r"\*|(?<=\?)\?", lambda found: f"\\x{ord(found[0]):02x}", text.encode("unicode_escape").decode())
