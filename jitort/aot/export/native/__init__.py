"""The driver's host in an exported library, on Linux. All of this is native code: see `llvm.translator`."""
