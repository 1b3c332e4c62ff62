"""Which jitort this is."""

__version__ = "0.1.0"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    from llvmlite.binding import llvm_version_info

    from jitort.runtime.system.processor import choose_target

    return f"jitort {__version__}, LLVM {'.'.join(map(str, llvm_version_info))}, target {choose_target().name}"
