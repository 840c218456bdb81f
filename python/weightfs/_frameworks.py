"""Making the tensors of NumPy and torch, for the client to fill."""

import ctypes
import math
import mmap
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

from ._process import USAGE, Error

# safetensors' name for a type, and that of NumPy, ml_dtypes and torch.
_TYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F4": "float4_e2m1fn_x2",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_LARGE_BYTES = 1 << 20


def _ask_for_huge_pages(address: int, size: int) -> None:
    """Small pages cost more to fault in than to fill. Whole pages, so that neighbours merge."""
    skip = address % mmap.PAGESIZE
    start, length = ctypes.c_void_p(address - skip), ctypes.c_size_t(size + skip)
    ctypes.CDLL(None).madvise(start, length, mmap.MADV_HUGEPAGE)


@cache
def _dtype(library: str, stored: str) -> Any:
    name = _TYPES.get(stored, stored)
    module = import_module(library)
    if library == "torch":
        if hasattr(module, name):
            return getattr(module, name)
    elif name in module.sctypeDict:
        return module.dtype(name)
    elif stored == "BF16" or stored.startswith("F8"):
        try:
            return module.dtype(getattr(import_module("ml_dtypes"), name))
        except (ImportError, AttributeError):
            advice = 'run "pip install ml_dtypes", or give dtype="f32"'
            raise Error(f"NumPy has no {name}; {advice}", USAGE) from None
    raise Error(f"{library} has no type for {stored}", USAGE)


class Framework:
    def __init__(self, name: str, device: object) -> None:
        self._is_torch = name in ("pt", "torch", "pytorch")
        if not self._is_torch and name not in ("np", "numpy"):
            raise Error(f'framework must be "pt" or "np", not {name!r}', USAGE)
        if not self._is_torch and device != "cpu":
            raise Error(f"NumPy has no device {device!r}", USAGE)
        self._library = import_module("torch" if self._is_torch else "numpy")
        self._device = self._library.device(device) if self._is_torch else None
        self.on_host = self._device is None or self._device.type == "cpu"

    def dtype(self, stored: str) -> Any:
        return _dtype(self._library.__name__, stored)

    def shape(self, stored: str, shape: Sequence[int]) -> Sequence[int]:
        """torch counts float4 in pairs."""
        if stored != "F4":
            return shape
        if shape[-1] % 2:
            raise Error(f"float4 values of shape {shape} cannot be held in pairs", USAGE)
        return [*shape[:-1], shape[-1] // 2]

    def empty(self, dtype: Any, shape: Sequence[int]) -> tuple[Any, int, int]:
        """A tensor on the host that owns its memory, with its address and its size in bytes."""
        if self._is_torch:
            tensor = self._library.empty(shape, dtype=dtype, device="cpu")
            address = tensor.data_ptr()
        else:
            tensor = self._library.empty(shape, dtype)
            address = tensor.ctypes.data
        size = math.prod(shape) * dtype.itemsize
        if size and not address:  # as under torch's FakeTensorMode
            raise Error("torch made a tensor that has no memory", USAGE)
        if size >= _LARGE_BYTES:
            _ask_for_huge_pages(address, size)
        return tensor, address, size

    def place(self, tensor: Any) -> Any:
        return tensor if self.on_host else tensor.to(self._device)
