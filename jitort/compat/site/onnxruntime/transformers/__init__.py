"""onnxruntime's own tools for transformers, if it is installed. The one that inference needs is always here."""

import os
import sys
from importlib.util import find_spec

from jitort.compat import real_package

if _real := real_package():
    _tools = os.path.join(_real, "transformers")
    __path__.insert(0 if find_spec("torch") else 1, _tools)  # Its own io_binding_helper needs torch.
    sys.path.append(_tools)  # They import each other by their bare names.
