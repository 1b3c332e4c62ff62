"""A stand-in for onnxruntime_c_api.h, made from the table, so that tests can compile clients without the real one."""

from jitort.capi.layout import Kind
from jitort.capi.table import FUNCTIONS

_TYPES = {"int": "int", "long": "int64_t", "size": "size_t", "bool": "bool"}
_RESULTS = {"GetErrorCode": "int", "GetErrorMessage": "const char *", "CreateStatus": "OrtStatus *"}
_HANDLES = *Kind.__members__, "Allocator", "TensorTypeAndShapeInfo"
_HEADER = """#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#define ORT_API_VERSION 11
enum {{ ORT_LOGGING_LEVEL_WARNING = 2, ORT_LOGGING_LEVEL_ERROR, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT = 1 }};
enum {{ ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64 = 7, OrtArenaAllocator = 1, OrtMemTypeDefault = 0 }};
#ifdef __cplusplus
extern "C" {{
#endif
{handles}
typedef struct {{ {functions} }} OrtApi;
typedef struct {{ const OrtApi *(*GetApi)(uint32_t); const char *(*GetVersionString)(void); }} OrtApiBase;
const OrtApiBase *OrtGetApiBase(void);
OrtStatus *OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions *, int);
#ifdef __cplusplus
}}
#endif
"""


def _declaration(function):
    types = [
        "void *" if each.is_result else _TYPES.get(each.type, "const void *") for each in function.parameters or ()
    ]
    result = _RESULTS.get(function.name, "OrtStatus *" if function.result == "status" else "void")
    return f"{result} (*{function.name})({', '.join(types) or 'void'});"


def write_header(folder):
    handles = "\n".join(f"typedef struct Ort{name} Ort{name};" for name in _HANDLES)
    functions = "\n".join(_declaration(function) for slot, function in FUNCTIONS.items() if slot >= 0)
    (folder / "onnxruntime_c_api.h").write_text(_HEADER.format(handles=handles, functions=functions))
