"""What the server that forks the workers does first. No other process imports this module."""

import gc
import importlib

gc.disable()  # imports make no garbage, and looking for it would add a quarter to their time
for name in ("cli", "cluster.worker_setup", "commands.enhance", "dsp.onnx_graph"):
    importlib.import_module(f"dsense.{name}")
importlib.import_module("dsense.dsp.compiling").load_compiler()
gc.freeze()
gc.enable()
