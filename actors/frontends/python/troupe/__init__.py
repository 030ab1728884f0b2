"""troupe trains agents, runs ONNX models and writes TensorBoard logs, on one set of threads."""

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
from ._runtime import Runtime, default_runtime
from ._summary import SummaryWriter

__version__ = _version()
__all__ = [
    "ActorSnapshot",
    "DeadlineExceededError",
    "Error",
    "FileError",
    "GpuInfo",
    "InvalidArgumentError",
    "LiveTensor",
    "MemoryScope",
    "NotFoundError",
    "OutOfMemoryError",
    "Runtime",
    "SummaryWriter",
    "TypeMismatchError",
    "default_runtime",
]
