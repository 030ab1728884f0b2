"""The package's public names."""

from ._batcher import BatchAxes, Batcher, BatcherStats, LatencyHistogram
from ._generator import DecoderNames, Generator, GeneratorStats, TokenStream
from ._memory import MemoryScope
from ._native import (
    ActorSnapshot,
    DeadlineExceededError,
    Error,
    FileError,
    GpuInfo,
    InvalidArgumentError,
    LiveTensor,
    NotFoundError,
    OutOfMemoryError,
    TypeMismatchError,
)
from ._native import version as _version
from ._predictor import Port, Predictor
from ._runtime import Runtime, default_runtime
from ._summary import SummaryWriter

__version__ = _version()
__all__ = [
    "ActorSnapshot",
    "BatchAxes",
    "Batcher",
    "BatcherStats",
    "DeadlineExceededError",
    "DecoderNames",
    "Error",
    "FileError",
    "Generator",
    "GeneratorStats",
    "GpuInfo",
    "InvalidArgumentError",
    "LatencyHistogram",
    "LiveTensor",
    "MemoryScope",
    "NotFoundError",
    "OutOfMemoryError",
    "Port",
    "Predictor",
    "Runtime",
    "SummaryWriter",
    "TokenStream",
    "TypeMismatchError",
    "default_runtime",
]
