"""Bins histograms and lays out images, with the results that PyTorch's writer gives."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native

_IMAGES_IN_A_ROW = 8
_IMAGE_LAYOUTS = {2: "HW", 3: "HWC", 4: "NHWC"}

# The least and the greatest value, the count, the sum, the sum of squares, the limits, the counts.
Histogram = tuple[float, float, float, float, float, list[float], list[float]]


def as_array(value: Any) -> NDArray[Any]:
    """The numbers in an array of any library, in a tensor on any device, or in a list."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return np.asarray(value)
    if hasattr(value, "detach") and hasattr(value, "cpu"):
        value = value.detach().cpu()
    elif hasattr(value, "__array__"):
        value = np.asarray(value)
    return _native.as_numpy(value)


def as_floats(values: Any) -> list[float]:
    floats: list[float] = as_array(values).astype(np.float64).ravel().tolist()
    return floats


@functools.cache
def _tensorflow_edges() -> NDArray[np.float64]:
    """Zero, and on each side of it edges that grow by a tenth from 1e-12 up to 1e20."""
    growing = itertools.accumulate(itertools.repeat(1.1), operator.mul, initial=1e-12)
    positive = np.fromiter(itertools.takewhile(lambda edge: edge < 1e20, growing), np.float64)
    return np.concatenate([-positive[::-1], [0.0], positive])


def histogram(values: Any, bins: Any, max_bins: int | None) -> tuple[Histogram, int]:
    """The histogram of the finite values, and the number of the others."""
    if max_bins is not None and operator.index(max_bins) < 1:
        raise ValueError(f"max_bins must be at least 1, not {max_bins}")
    numbers = as_array(values).astype(np.float64, copy=False).ravel()
    total = numbers.size
    if total == 0:
        raise ValueError("a histogram needs at least one value")
    if not (is_finite := np.isfinite(numbers)).all():
        numbers = numbers[is_finite]
    if numbers.size == 0:
        return (0, 0, 0, 0, 0, [0], [0]), total
    low, high = float(numbers.min()), float(numbers.max())
    if isinstance(bins, str) and bins == "tensorflow":
        bins = _tensorflow_edges()
        if max(-low, high) > bins[-1]:  # A run that diverges must not lose its largest values.
            bins = np.unique(np.append(bins, [min(low, bins[0]), max(high, bins[-1])]))
    counts, edges = np.histogram(numbers, bins)
    if max_bins is not None and counts.size > max_bins:
        starts = np.arange(0, counts.size, counts.size // max_bins)
        counts, edges = np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1])
    used = np.flatnonzero(counts)
    if used.size == 0:
        raise ValueError(f"the values run from {low} to {high}, and none is inside the bins")
    # A file holds only upper edges, so an empty bin comes first to give the lowest edge.
    limits = edges[used[0] : used[-1] + 2].tolist()
    kept = [0, *counts[used[0] : used[-1] + 1].tolist()]
    with np.errstate(over="ignore"):  # `dot` would wake the threads of NumPy's BLAS.
        sums = float(numbers.sum()), float(np.einsum("i,i", numbers, numbers))
    return (low, high, numbers.size, *sums, limits, kept), total - numbers.size


def pixels(images: Any, dataformats: str) -> NDArray[np.uint8]:
    """One picture, as `[height, width, channels]`. The images of a batch become a grid."""
    array = as_array(images)
    if not isinstance(dataformats, str):
        raise TypeError(f"dataformats must be a str, not {type(dataformats).__name__}")
    given = dataformats.upper()
    layout = _IMAGE_LAYOUTS.get(len(given), "HW")
    if sorted(given) != sorted(layout):
        raise ValueError(f"dataformats must be HW, CHW or NCHW in any order, not {dataformats!r}")
    if array.ndim != len(given) or array.size == 0:
        raise ValueError(f"an array of shape {array.shape} is no image in the format {dataformats}")
    if "C" in given and (channels := array.shape[given.index("C")]) > 4:
        raise ValueError(
            f"an image has 1 to 4 channels, but in the format {dataformats} an array of shape "
            f"{array.shape} has {channels}. Give its order of axes as dataformats"
        )
    array = array.transpose([given.index(axis) for axis in layout])
    if array.dtype != np.uint8:
        with np.errstate(over="ignore"):
            array = np.nan_to_num(array.astype(np.float32) * 255).clip(0, 255).astype(np.uint8)
    array = _grid(array) if array.ndim == 4 else np.atleast_3d(array)
    return array.repeat(3, axis=2) if array.shape[2] == 1 else array


def _grid(batch: NDArray[np.uint8]) -> NDArray[np.uint8]:
    count, height, width, channels = batch.shape
    columns = min(count, _IMAGES_IN_A_ROW)
    padded = np.pad(batch, [(0, -count % columns), (0, 0), (0, 0), (0, 0)])
    rows = padded.reshape(-1, columns, height, width, channels).swapaxes(1, 2)
    return rows.reshape(-1, columns * width, channels)
