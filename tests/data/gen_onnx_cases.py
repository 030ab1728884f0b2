"""Small models for what ONNX's node tests of opset 17 leave out, with ONNX Runtime's outputs.

A case is a folder of onnx_cases with model.onnx, and in_N.npz and out_N.npz for each of its runs.
The models in onnx_cases/refused have no outputs: they must not load.
"""

import shutil

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto as T
from onnx import helper, numpy_helper, parser

from common import HERE

ROOT = HERE / "onnx_cases"
random = np.random.default_rng(6)


def real(*shape):
    return random.standard_normal(shape).astype(np.float32)


def whole(*values):
    return np.array(values, np.int64)


def parsed(text, opset=17):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "acme": 1]>{text}')


def record(name, model, *runs, **saving):
    folder = ROOT / name
    folder.mkdir(parents=True)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = ort.InferenceSession(model.SerializeToString(), options)
    onnx.save(model, folder / "model.onnx", **saving)
    for i, inputs in enumerate(runs):
        names = [output.name for output in session.get_outputs()]
        np.savez_compressed(folder / f"in_{i}.npz", **inputs)
        np.savez_compressed(folder / f"out_{i}.npz", **dict(zip(names, session.run(None, inputs))))


class Batch:
    """Unrelated nodes as one model. The first operand of each is an input, and the rest weights."""

    def __init__(self):
        self.nodes, self.weights, self.inputs = [], [], {}

    def add(self, op, first, *rest, outputs=1, **attributes):
        name = f"{op}{len(self.nodes)}"
        self.inputs[f"{name}_x"] = first
        operands = ["" if x is None else f"{name}_{i}" for i, x in enumerate(rest)]
        self.weights += [
            numpy_helper.from_array(np.asarray(x), n) for x, n in zip(rest, operands) if n
        ]
        results = [f"{name}_y{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op, [f"{name}_x", *operands], results, **attributes))

    def record(self, name, opset):
        inputs = [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for n, x in self.inputs.items()
        ]
        outputs = [onnx.ValueInfoProto(name=y) for node in self.nodes for y in node.output]
        graph = helper.make_graph(self.nodes, name, inputs, outputs, self.weights)
        model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10
        )
        model = onnx.shape_inference.infer_shapes(model)
        for output in model.graph.output:  # Inference does not reach every op.
            output.type.tensor_type.elem_type = output.type.tensor_type.elem_type or T.FLOAT
        record(name, model, self.inputs)


def windows():
    b = Batch()
    b.add(
        "Conv",
        real(2, 4, 11),
        real(6, 2, 3),
        real(6),
        group=2,
        strides=[2],
        dilations=[2],
        pads=[1, 3],
    )
    b.add(
        "Conv",
        real(1, 5, 7, 6),
        real(5, 1, 3, 3),
        real(5),
        group=5,
        strides=[2, 1],
        pads=[1, 1, 1, 1],
    )
    b.add(
        "Conv", real(1, 3, 7, 6), real(6, 1, 2, 4), group=3, strides=[2, 3], auto_pad="SAME_UPPER"
    )
    b.add(
        "Conv",
        real(2, 2, 5, 4, 4),
        real(3, 2, 2, 3, 2),
        real(3),
        strides=[2, 1, 1],
        pads=[1, 0, 1, 1, 1, 0],
    )
    b.add(
        "ConvTranspose",
        real(2, 4, 5),
        real(4, 3, 5),
        real(6),
        group=2,
        strides=[3],
        pads=[2, 1],
        output_padding=[2],
    )
    b.add(
        "ConvTranspose",
        real(2, 3, 4, 3),
        real(3, 2, 4, 2),
        strides=[2, 3],
        dilations=[1, 2],
        pads=[1, 0, 1, 1],
    )
    b.add(
        "ConvTranspose", real(1, 2, 3, 3), real(2, 2, 3, 3), strides=[2, 2], auto_pad="SAME_LOWER"
    )
    b.add("ConvTranspose", real(2, 2, 2, 3, 2), real(2, 1, 2, 3, 2), group=2, strides=[2, 2, 1])
    for op, extra in (
        ("MaxPool", {}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1}),
    ):
        b.add(op, real(1, 2, 7, 8), kernel_shape=[3, 2], strides=[2, 3], pads=[2, 0, 1, 1], **extra)
        b.add(
            op,
            real(1, 2, 8, 8),
            kernel_shape=[3, 3],
            strides=[2, 2],
            pads=[1, 1, 1, 1],
            ceil_mode=1,
            **extra,
        )
        b.add(
            op,
            real(1, 2, 9, 6),
            kernel_shape=[2, 2],
            dilations=[3, 1],
            strides=[2, 2],
            ceil_mode=1,
            **extra,
        )
        b.add(op, real(2, 3, 9), kernel_shape=[3], strides=[2], pads=[1, 1], **extra)
    b.record("windows", 19)


def recurrent():
    b, lengths = Batch(), np.array([5, 2, 4], np.int32)
    for op, gates, states in (("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)):

        def add(ways, *more, op=op, gates=gates, states=states, **attributes):
            weights = real(ways, gates * 4, 2), real(ways, gates * 4, 4) / 2, real(ways, gates * 8)
            first = [real(ways, 3, 4) for _ in range(states)]
            b.add(
                op,
                real(5, 3, 2),
                *weights,
                lengths,
                *first,
                *more,
                outputs=1 + states,
                hidden_size=4,
                **attributes,
            )

        add(2, direction="bidirectional")
        add(1, direction="reverse", clip=0.7)
        if op == "GRU":
            add(
                1,
                linear_before_reset=1,
                activations=["HardSigmoid", "Relu"],
                activation_alpha=[0.3],
                activation_beta=[0.4],
            )
        if op == "LSTM":
            add(1, real(1, 12), input_forget=1)
    b.record("recurrent", 14)


def oldest():
    b, image = Batch(), real(1, 2, 3, 4)
    b.add("Upsample", image, np.float32([1, 1, 2, 1.5]), mode="linear")
    b.add("Slice", image, starts=[1, -3], ends=[9, -1], axes=[2, 3])
    b.add("Pad", image, pads=[0, 0, 1, 2, 0, 0, 2, 1], mode="reflect")
    b.add("Pad", image, pads=[0, 1, -1, 0, 0, 0, 1, -2], value=3.0)
    b.add("Clip", image, min=-0.5, max=0.25)
    b.add("Softmax", image, axis=2)
    b.add("LogSoftmax", image)
    b.add("Squeeze", image, axes=[0])
    b.add("Unsqueeze", image, axes=[4, 0])
    b.add("Split", image, outputs=2, axis=3, split=[1, 3])
    b.add("TopK", image, outputs=2, k=2)
    b.add("ReduceSum", image, axes=[1, 3], keepdims=0)
    b.add("LpNormalization", image, axis=1, p=1)
    b.record("opset_9", 9)


def newest():
    b, image, no = Batch(), real(1, 4, 6, 5), None
    b.add("Gelu", image)
    b.add("Gelu", image, approximate="tanh")
    b.add("Mish", image)
    b.add("GroupNormalization", image, real(4), real(4), num_groups=2)
    b.add("Pad", image, whole(2, 1, 1, 3), no, whole(-1, 2), mode="wrap")
    b.add("Split", image, outputs=3, axis=3, num_outputs=3)
    b.add("ReduceProd", image, whole(-1, 1))
    b.add("ReduceMean", image, whole(), noop_with_empty_axes=1)
    b.add("ReduceMax", real(2, 0, 3), whole(1))
    b.add("ReduceMin", image > 0, whole(1))
    b.add("Resize", image, no, no, whole(3, 2), axes=[2, 3], mode="linear", antialias=1)
    b.add("Resize", image, no, no, whole(9, 9), axes=[2, 3], keep_aspect_ratio_policy="not_larger")
    b.add(
        "Resize",
        image,
        no,
        np.float32([1, 1, 0.7, 1.3]),
        mode="linear",
        coordinate_transformation_mode="half_pixel_symmetric",
    )
    b.add("ScatterElements", real(3, 4), whole([0, 2], [2, 2]), real(2, 2), reduction="max")
    b.add("ScatterND", real(3, 4, 2), whole([0, -1], [2, 1], [0, 3]), real(3, 2), reduction="min")
    b.add("GatherElements", real(3, 4), whole([0, -1], [2, 1]), axis=1)
    b.add("ReverseSequence", real(4, 2, 3), whole(3, 4))
    b.add("Slice", image, whole(-9, 4), whole(-20, 0), whole(2, 3), whole(-1, -3))
    b.add("Einsum", real(2, 3, 4), real(4, 5), real(2, 5, 1), equation="bij,jk,bkl->lbi")
    b.add("Einsum", real(2, 1, 3, 4), real(1, 5, 2, 4), equation="...qd,...kd->...qk")
    b.add("Einsum", real(3, 2, 3), real(2), equation="iji,j->i")
    b.add(
        "DequantizeLinear",
        random.integers(0, 255, (2, 6), np.uint8),
        real(2, 2),
        axis=1,
        block_size=3,
    )
    b.add(
        "MatMulInteger",
        random.integers(0, 255, (2, 3), np.uint8),
        random.integers(-60, 60, (3, 4), np.int8),
        np.uint8(7),
    )
    b.record("opset_21", 21)


def control_flow():
    record(
        "branch",
        parsed("""
        g (float[n] x) => (float[n] y, float[n] z) {
          zero = Constant <value = float {0}> ()
          size = Shape(x)
          total = ReduceSum <keepdims = 0> (x)
          positive = Greater(total, zero)
          y = If(positive) <
            then_branch = t () => (float[n] a) { root = Sqrt(total) a = Mul(x, root) },
            else_branch = e () => (float[n] c) { c = Neg(x) }>
          twice = Add(y, y)
          z = Expand(twice, size)
        }"""),
        {"x": np.float32([1, 3])},
        {"x": np.float32([1, -3])},
        {"x": np.float32([4, 4, 1])},
    )
    record(
        "while_loop",
        parsed("""
        g (float[2] x, float limit) => (float[2] last, float[steps, 2] rows, int64[steps] counts) {
          start = ReduceSum <keepdims = 0> (x)
          enters = Less(start, limit)
          last, rows, counts = Loop("", enters, x) <
            body = b (int64 i, bool go, float[2] now) => (bool on, float[2] next, float[2] row, int64 count) {
              next = Add(now, x)
              row = Tanh(now)
              count = Identity(i)
              total = ReduceSum <keepdims = 0> (next)
              on = Less(total, limit)
            }>
        }"""),
        *(
            {"x": np.float32([0.25, 0.5]), "limit": np.array(limit, np.float32)}
            for limit in (0, 1, 4, 150)
        ),
    )
    record(
        "nested_loops",
        parsed("""
        g (float[n, 3] x) => (float[3] total, float[n, 3] rows) {
          zero = Constant <value = int64 {0}> ()
          size = Shape(x)
          trips = Gather(size, zero)
          start = Constant <value = float[3] {1, 2, 3}> ()
          none = SequenceEmpty()
          total, list = Loop(trips, "", start, none) <
            body = b (int64 i, bool go, float[3] sum, seq(float[3]) some) => (bool go2, float[3] sum2, seq(float[3]) more) {
              go2 = Identity(go)
              row = Gather(x, i)
              sum2, spare = Loop(i, "", sum, row) <
                body = c (int64 j, bool on, float[3] a, float[3] b) => (bool on2, float[3] a2, float[3] b2) {
                  on2 = Identity(on)
                  b2 = Identity(a)
                  middle = Mean(a, b)
                  a2 = Add(middle, row)
                }>
              more = SequenceInsert(some, spare)
            }>
          rows = ConcatFromSequence <axis = 0, new_axis = 1> (list)
        }"""),
        {"x": real(1, 3)},
        {"x": real(5, 3)},
        {"x": real(90, 3)},
    )
    record(
        "data_shapes",
        parsed("""
        g (float[n] x) => (float[k] kept, float[k] ramp) {
          zero = Constant <value = float {0}> ()
          one = Constant <value = float {1}> ()
          flat = Constant <value = int64[1] {-1}> ()
          positive = Greater(x, zero)
          found = NonZero(positive)
          places = Reshape(found, flat)
          kept = Gather(x, places)
          ones = Cast <to = 1> (positive)
          count = ReduceSum <keepdims = 0> (ones)
          steps = Range(zero, count, one)
          ramp = Mul(steps, kept)
        }"""),
        {"x": real(6)},
        {"x": real(6)},
        {"x": -np.ones(3, np.float32)},
        {"x": real(300)},
        {"x": real(300)},
    )


def weights():
    model = parsed("""
        g (float[n, 8] x) => (float[n, 4] y) {
          y = Gemm(hidden, wide_b, bias)
          hidden = MatMul(x, wide_a)
          wide_a = Cast <to = 1> (a)
          wide_b = Cast <to = 1> (b)
        }""")
    model.graph.initializer.extend(
        [
            numpy_helper.from_array(real(8, 6).astype(np.float16), "a"),
            helper.make_tensor("b", T.BFLOAT16, [6, 4], real(24)),
            numpy_helper.from_array(real(4), "bias"),
        ]
    )
    record(
        "weights",
        model,
        {"x": real(3, 8)},
        save_as_external_data=True,
        location="weights.bin",
        size_threshold=0,
    )


def refusals():
    def refuse(name, model):
        (ROOT / "refused" / f"{name}.onnx").write_bytes(model.SerializeToString())

    (ROOT / "refused").mkdir()
    refuse(
        "lacks",
        parsed("""
        g (float[2, 2] x, bool c, uint16[2] u) => (float y, int8[2, 2] z) {
          d = ImageDecoder(x)
          f = acme.Fancy(d)
          y = If(c) <
            then_branch = t () => (float a) { a = StringSplit(f) },
            else_branch = e () => (float b) { b = Relu <slope = 2.0> (f) }>
          z = Cast <to = 8> (x)
        }"""),
    )
    refuse(
        "mode",
        parsed(
            """
        g (float[n, 2] x) => (float[n, 2] y) { y = Gelu <approximate = "roughly"> (x) }""",
            20,
        ),
    )
    refuse("future", parsed("g (float x) => (float y) { y = Relu(x) }", 99))
    refuse("cycle", parsed("g (float x) => (float y) { y = Add(x, z) z = Relu(y) }"))
    refuse("undefined", parsed("g (float x) => (float y) { y = Add(x, z) }"))
    refuse("shapes", parsed("g (float[2, 3] x) => (float[2, 3] y) { y = MatMul(x, x) }"))
    record(
        "endless",
        parsed("""
        g (float x, bool go) => (float y) {
          y = Loop("", go, x) <
            body = b (int64 i, bool on, float a) => (bool on2, float b) { on2 = Identity(on) b = Sin(a) }>
        }"""),
        {"x": np.array(1, np.float32), "go": np.array(False)},
    )
    record(
        "odd_names",
        parsed("""
        g (float[n] "a=b") => (float[n] "../up", float[n] "x/y", float[n] "X:y") {
          "../up" = Neg("a=b")
          "x/y" = Abs("a=b")
          "X:y" = Identity("a=b")
        }"""),
        {"a=b": real(2)},
    )


if __name__ == "__main__":
    shutil.rmtree(ROOT, ignore_errors=True)
    for make in (windows, recurrent, oldest, newest, control_flow, weights, refusals):
        make()
