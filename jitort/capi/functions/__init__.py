"""The functions of the C API that are written in Python. Each has the name that it has in the table.

It takes the parameters that are not results, as `bridge.py` reads them, and returns the results. What it raises
becomes the status.
"""
