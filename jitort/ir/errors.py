"""The exceptions, under the names and status codes that onnxruntime gives them."""


class Error(Exception):
    """The base of all of jitort's own exceptions."""

    code = 1
    status = "FAIL"

    @property
    def cause(self) -> str:
        return str(self.args[0]) if self.args else ""

    def __str__(self) -> str:
        return f"[ONNXRuntimeError] : {self.code} : {self.status} : {self.cause}"


class Fail(Error):
    """The model cannot be run as it is, or on these inputs."""


class InvalidArgument(Error):
    """A feed, an index or an option is not what the model allows."""

    code, status = 2, "INVALID_ARGUMENT"


class NoSuchFile(Error):
    """The model's file cannot be opened."""

    code, status = 3, "NO_SUCHFILE"


class InvalidProtobuf(Error):
    """The file is not an ONNX model."""

    code, status = 7, "INVALID_PROTOBUF"


class NotImplemented(Error):
    """The model is legal, and uses something that jitort lacks."""

    code, status = 9, "NOT_IMPLEMENTED"


class InvalidGraph(Error):
    """The graph breaks a rule of the ONNX standard."""

    code, status = 10, "INVALID_GRAPH"


class ModelLoadCanceled(Error):
    """The options' cancellation flag was set while the session was being made."""

    code, status = 12, "MODEL_LOAD_CANCELED"


class NeedsCopy(Error):
    """A run cannot write into its inputs' memory after all. The stream or binding runs it again without aliases."""

    code = -1


BY_CODE: dict[int, type[Error]] = {kind.code: kind for kind in Error.__subclasses__()}
