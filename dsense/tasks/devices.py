"""The device on which networks run. It is set around a task, and read where a network is loaded."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from dsense.errors import DeviceError, DsenseError

_device = ContextVar("device", default="cpu")


def current_device() -> str:
    """Either "cpu" or "cuda". A cache of loaded networks must have it in its key."""
    return _device.get()


@contextmanager
def on_device(device: str) -> Iterator[None]:
    token = _device.set(device)
    try:
        yield
    finally:
        _device.reset(token)


def device_named(name: object) -> str:
    """Check the user's choice."""
    if (device := str(name).lower()) not in ("cpu", "cuda"):
        raise DsenseError(
            f"unknown device {name!r}. Give cpu, or cuda for NVIDIA GPUs. "
            f"To choose among GPUs, set CUDA_VISIBLE_DEVICES."
        )
    return device


def visible_gpus() -> list[str]:
    """This machine's GPUs, each as `CUDA_VISIBLE_DEVICES` names it. There is at least one."""
    count = ctypes.c_int(0)
    with suppress(OSError):  # there is no NVIDIA driver
        driver = ctypes.CDLL("libcuda.so.1")
        driver.cuInit(0)
        driver.cuDeviceGetCount(ctypes.byref(count))
    if not count.value:
        raise DeviceError(
            "--device cuda: this machine has no NVIDIA GPU that dsense can see. "
            "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or leave out --device."
        )
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    return chosen.split(",")[: count.value] if chosen else [*map(str, range(count.value))]


def torch_device() -> str:
    """The current device, once it is known that PyTorch can use it."""
    import torch

    if current_device() == "cuda" and not torch.cuda.is_available():
        raise DeviceError(
            f"--device cuda: PyTorch {torch.__version__} finds no GPU. "
            f"Install a build of it for CUDA, or leave out --device."
        )
    return current_device()
