"""Which jitort this is."""

__version__ = "0.1.0"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    from importlib.metadata import version

    from jitort.runtime.system.processor import choose_target

    return f"jitort {__version__}, llvmlite {version('llvmlite')}, target {choose_target().name}"
