from jitort.backend import _PreparedModel

OnnxRuntimeBackendRep = _PreparedModel
