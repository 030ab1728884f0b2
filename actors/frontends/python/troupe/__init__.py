"""troupe trains agents, runs ONNX models and writes TensorBoard logs, on one set of threads."""

from ._native import (
    DeadlineExceededError,
    Error,
    FileError,
    InvalidArgumentError,
    NotFoundError,
    OutOfMemoryError,
    TypeMismatchError,
)
from ._native import version as _version
from ._runtime import Runtime, default_runtime

__version__ = _version()
__all__ = [
    "DeadlineExceededError",
    "Error",
    "FileError",
    "InvalidArgumentError",
    "NotFoundError",
    "OutOfMemoryError",
    "Runtime",
    "TypeMismatchError",
    "default_runtime",
]
