"""ONNX Runtime's outputs for the exported policy in policy-v1."""

import numpy as np
import onnxruntime as ort

from common import HERE

folder = HERE / "policy-v1"
inputs = {"observations": np.random.default_rng(1).standard_normal((6, 3), np.float32)}
action, value = ort.InferenceSession(folder / "model.onnx").run(["action", "value"], inputs)
np.savez(folder / "in.npz", **inputs)
np.savez(folder / "out.npz", action=action, value=value)
