"""onnxruntime's C API, on top of `api.py`.

    client -> libonnxruntime.so (library.py, native/boot.py) -> native/gate.py -> native/*, or bridge.py -> functions/*

The library only finds or starts Python, and then hands each call on with its slot's number. All else belongs to the
installed jitort, so a library outlives an upgrade.
"""
