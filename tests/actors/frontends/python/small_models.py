"""Small ONNX models for the tests of serving, written without the package `onnx`."""

import os
import runpy
import time
from pathlib import Path

import numpy as np

DATA = Path(__file__).resolve().parents[3] / "data"
field = runpy.run_path(str(DATA / "wire.py"))["field"]

# ONNX's numbers for the element types.
TYPES = {
    "float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7, "bool": 9,
    "float16": 10, "float64": 11, "uint32": 12, "uint64": 13, "bfloat16": 16,
}  # fmt: skip

# A loop that never ends while its input `go` is true.
ENDLESS = DATA / "onnx_cases" / "endless" / "model.onnx"
FOREVER = {"x": 1.0, "go": True}
AT_ONCE = {"x": 1.0, "go": False}


def model(nodes, inputs, outputs, weights=None):
    """Each node is `(op, inputs, outputs)`, and each port `name: (dtype, shape or None)`."""

    def port(name, dtype, shape):
        dims = (field(2, d.encode()) if isinstance(d, str) else field(1, d) for d in shape or ())
        rank = b"" if shape is None else field(2, b"".join(field(1, dim) for dim in dims))
        return field(1, name.encode()) + field(2, field(1, field(1, TYPES[dtype]) + rank))

    graph = field(2, b"g")
    for op, reads, writes in nodes:
        names = [field(1, n.encode()) for n in reads] + [field(2, n.encode()) for n in writes]
        graph += field(1, b"".join(names) + field(4, op.encode()))
    for name, array in (weights or {}).items():
        header = b"".join(field(1, d) for d in array.shape) + field(2, TYPES[array.dtype.name])
        graph += field(5, header + field(8, name.encode()) + field(9, array.tobytes()))
    for tag, ports in ((11, inputs), (12, outputs)):
        graph += b"".join(field(tag, port(name, *kind)) for name, kind in ports.items())
    return field(1, 9) + field(7, graph) + field(8, field(2, 19))


def unary(op="Identity", dtype="float32", shape=None):
    """`y = op(x)`."""
    return model([(op, "x", "y")], {"x": (dtype, shape)}, {"y": (dtype, shape)})


def scaling(factor, width=3):
    """`y = x * factor`, for rows of `width` elements."""
    rows = ("float32", ["batch", width])
    weights = {"w": np.eye(width, dtype=np.float32) * np.float32(factor)}
    return model([("MatMul", "xw", "y")], {"x": rows}, {"y": rows}, weights)


def is_running(runtime):
    """Whether some session has a run in flight."""
    return any(a.kind == "session" and a.state == "running" for a in runtime.snapshot().children)


def shapes_left(scope, count):
    """The shapes in `scope`, once only `count` are left or ten seconds have passed.

    The thread that gave a closed object's last answer lets go of that object just afterwards.
    """
    deadline = time.monotonic() + 10
    while len(tensors := scope.tensors()) > count and time.monotonic() < deadline:
        os.sched_yield()
    return [tensor.shape for tensor in tensors]
