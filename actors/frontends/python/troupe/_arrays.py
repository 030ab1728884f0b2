"""Brings the values that the extension cannot read as they are into a form that it can."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

# DLPack's kinds of device whose memory the CPU reads: its own, and CUDA's pinned memory.
_HOST_DEVICES = (1, 3)
# Python's numbers may become elements of their own kind, or of one with a higher rank.
_KIND_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2}


def normalize(value: Any, preferred: str | None) -> tuple[object, bool]:
    """A DLPack capsule or a contiguous, aligned array, and whether the array holds bfloat16."""
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        value = _through_dlpack(value)
        if not isinstance(value, np.ndarray):
            return value, False
    array = np.asarray(value)
    if preferred is not None and isinstance(value, list | tuple | range | int | float):
        array = _in_preferred_type(array, preferred)
    is_bfloat16 = array.dtype.name == "bfloat16"  # As the package ml_dtypes defines it.
    if is_bfloat16:
        array = array.view(np.uint16)
    if array.dtype.kind not in _KIND_RANKS or array.itemsize > 8:
        if isinstance(value, np.ndarray | np.generic):
            raise TypeError(f"troupe has no element type for {array.dtype}")
        raise TypeError(f"a {type(value).__name__} of {array.dtype} is not an array of numbers")
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A"]), is_bfloat16


def _through_dlpack(value: Any) -> object:
    if getattr(value, "requires_grad", False):
        value = value.detach()
    if hasattr(value, "resolve_neg"):  # PyTorch negates some views lazily, which DLPack loses.
        value = value.resolve_neg()
    if value.__dlpack_device__()[0] not in _HOST_DEVICES:
        device = getattr(value, "device", "another device")
        raise ValueError(f"the array is on {device}. Copy it to the CPU first, as with .cpu()")
    try:
        return value.__dlpack__()
    except (BufferError, RuntimeError) as refusal:
        try:
            return np.from_dlpack(value)  # Only DLPack 1.0 can export a read-only array.
        except (BufferError, RuntimeError):
            raise TypeError(f"the {type(value).__name__} cannot be read: {refusal}") from None


def _in_preferred_type(array: NDArray[Any], preferred: str) -> NDArray[Any]:
    dtype = np.dtype("float32" if preferred == "bfloat16" else preferred)
    if array.size > 0 and _KIND_RANKS.get(array.dtype.kind, 3) > _KIND_RANKS[dtype.kind]:
        return array
    converted = array.astype(dtype)
    if dtype.kind in "iu" and (changed := array[converted != array]).size > 0:
        raise ValueError(f"{changed[0]} is outside the range of {dtype}")
    return converted
