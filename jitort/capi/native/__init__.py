"""The part of the C API that runs without Python. This is native code: see `codegen.llvm.translator`.

A function that has the name of one in the table serves that slot, once the gate has checked its arguments. It may
give `IN_PYTHON`, and its namesake in `functions/` then takes the call.
"""
