"""Links LLVM's position-independent ELF objects, for x86-64 or aarch64, into one image."""

from jitort.codegen.linker.layout import Block, Code, Renamed, Word, link, link_with_data

__all__ = ["Block", "Code", "Renamed", "Word", "link", "link_with_data"]
