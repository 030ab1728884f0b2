"""What gen_onnx_microsoft.py and gen_onnx_ml.py share.

A case is a folder with model.onnx, and in_N.npz and out_N.npz for each of its runs. The models in
the folder `refused` must not load.
"""

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

random = np.random.default_rng(22)


def real(*shape):
    return random.standard_normal(shape).astype(np.float32)


def outputs_of(model, inputs):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = ort.InferenceSession(model.SerializeToString(), options)
    return dict(zip([y.name for y in session.get_outputs()], session.run(None, inputs)))


def save(folder, model, runs, expected=None):
    """`expected` gives a run's outputs. By default they are ONNX Runtime's."""
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    for i, inputs in enumerate(runs):
        np.savez_compressed(folder / f"in_{i}.npz", **inputs)
        outputs = expected(inputs) if expected else outputs_of(model, inputs)
        np.savez_compressed(folder / f"out_{i}.npz", **outputs)


class Nodes:
    """Unrelated nodes as one model. An operand is an input's name, a weight, or None."""

    def __init__(self, domain, version=1):
        self.domain, self.version = domain, version
        self.nodes, self.weights, self.outputs = [], [], []

    def add(self, op, *operands, gives=(np.float32,), domain=None, **attributes):
        """`gives` has the type of each output, or None for one that is left out."""
        name = f"{op}{len(self.nodes)}"
        names = []
        for i, x in enumerate(operands):
            is_weight = not isinstance(x, str | None)
            names.append(f"{name}_{i}" if is_weight else x or "")
            self.weights += [numpy_helper.from_array(np.asarray(x), names[-1])] if is_weight else []
        results = [f"{name}_y{i}" if kind else "" for i, kind in enumerate(gives)]
        self.outputs += [declared(y, kind, None) for y, kind in zip(results, gives) if y]
        domain = self.domain if domain is None else domain
        self.nodes.append(helper.make_node(op, names, results, domain=domain, **attributes))
        return self

    def model(self, runs):
        """An input's axis is open if the runs differ in its length."""
        inputs = []
        for name, x in runs[0].items():
            lengths = zip(*(run[name].shape for run in runs))
            shape = [each[0] if len(set(each)) == 1 else None for each in lengths]
            inputs.append(declared(name, x.dtype, shape))
        graph = helper.make_graph(self.nodes, "g", inputs, self.outputs, self.weights)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(self.domain, self.version)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def save(self, folder, runs, expected=None):
        save(folder, self.model(runs), runs, expected)

    def refuse(self, root, name, **inputs):
        (root / "refused").mkdir(exist_ok=True)
        onnx.save(self.model([inputs]), root / "refused" / f"{name}.onnx")


def declared(name, dtype, shape):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, shape)
