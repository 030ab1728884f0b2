"""A user's program, which .ci/try-wheel runs, and checks with mypy against the installed wheel."""

import importlib.metadata
from typing import assert_type

import numpy as np

import troupe

assert troupe.__version__ == importlib.metadata.version("troupe")
with troupe.Runtime(threads=1) as runtime, troupe.SummaryWriter("logs", runtime=runtime) as writer:
    writer.add_scalar("loss", np.float32(0.5), np.int64(1))
    writer.add_image("noise", np.zeros((3, 4, 4)))
    assert_type(runtime.snapshot().children[0].path, str)
    assert_type(runtime.memory().tensors(), list[troupe.LiveTensor])
    with troupe.Predictor("model.onnx", runtime=runtime) as predictor:
        shape = [
            length if isinstance(length, int) else 1 for length in predictor.inputs[0].shape or ()
        ]
        print(predictor.run({"x": np.zeros(shape, np.float32)})["probabilities"].sum())
    try:
        # With --strict, mypy fails if it finds no error here.
        writer.add_text("note", 1)  # type: ignore[arg-type]
    except TypeError as error:
        print(error)
