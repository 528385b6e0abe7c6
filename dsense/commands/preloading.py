"""What the server that forks the workers does first. No other process imports this module.

Nothing here may start a thread, since a fork would not copy it.
"""

import gc
import importlib

_MODULES = (
    "dsense.cli",  # each worker runs the main script again
    "dsense.cluster.worker_setup",
    "dsense.commands.enhance",
    "dsense.dsp.onnx_graph",
    "scipy.fft",
)

gc.disable()  # imports make no garbage, and looking for it would add a quarter to their time
try:
    for name in _MODULES:
        importlib.import_module(name)
    importlib.import_module("dsense.dsp.compiling").load_compiler()
finally:  # the server goes on after an ImportError
    gc.freeze()
    gc.enable()
