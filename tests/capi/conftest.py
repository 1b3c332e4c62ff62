from c_client import ort, ours  # noqa: F401
