"""Links LLVM's position-independent ELF objects, for x86-64 or aarch64, into one image."""

from jitort.codegen.linker.layout import link

__all__ = ["link"]
