"""Models of unrelated nodes, for the ops and forms that ONNX 1.12's node tests leave out.

A family is NAME.onnx in onnx_ops, with NAME.in.npz and NAME.out.npz. Every axis of an input is
open. The outputs are ONNX Runtime's, or the reference evaluator's for a node that it refuses.
"""

import itertools
import shutil

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto as T
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from common import HERE
from gen_onnx_cases import parsed, whole

ROOT = HERE / "onnx_ops"
random = np.random.default_rng(22)


def real(*shape):
    """Multiples of 1/64, which compress well."""
    return (np.round(random.standard_normal(shape) * 64) / 64).astype(np.float32)


def below(limit, *shape, dtype=np.int64):
    return random.integers(0, limit, shape).astype(dtype)


def one(number, dtype=np.int64):
    return np.array(number, dtype)


class Fed:
    """An operand after the first that is an input. `known` keeps its shape in the model."""

    def __init__(self, value, known=False):
        self.value, self.known = np.asarray(value), known or np.ndim(value) == 0


def answers(model, inputs):
    try:
        return ort.InferenceSession(model.SerializeToString()).run(None, inputs)
    except Exception:  # It has no common class of errors.
        return ReferenceEvaluator(model).run(None, inputs)


def declared(name, x, known):
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    return helper.make_tensor_value_info(name, kind, x.shape if known else [None] * x.ndim)


def save(name, model, inputs, outputs):
    onnx.save(model, ROOT / f"{name}.onnx")
    np.savez_compressed(ROOT / f"{name}.in.npz", **inputs)
    np.savez_compressed(ROOT / f"{name}.out.npz", **outputs)


class Family:
    def __init__(self, name, opset):
        self.name, self.opset = name, opset
        self.graph = helper.make_graph([], name, [], [])
        self.inputs, self.outputs = {}, {}

    def model(self, graph):
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def add(self, op, first, *rest, outputs=1, wanted=None, **attributes):
        """`wanted` has the outputs of a node that neither ONNX Runtime nor the reference runs."""
        name = f"{op}{len(self.graph.node)}"
        graph, inputs, operands = helper.make_graph([], name, [], []), {}, []
        for i, x in enumerate([first if isinstance(first, Fed) else Fed(first), *rest]):
            operands.append("" if x is None else f"{name}_{i}")
            if isinstance(x, Fed):
                earlier = (known for known, value in self.inputs.items() if value is x.value)
                operands[i] = next(earlier, operands[i])
                inputs[operands[i]] = x.value
                graph.input.append(declared(operands[i], x.value, x.known))
            elif x is not None:
                graph.initializer.append(numpy_helper.from_array(x, operands[i]))
        results = [f"{name}_y{i}" for i in range(outputs)]
        graph.node.append(helper.make_node(op, operands, results, **attributes))
        graph.output.extend(onnx.ValueInfoProto(name=y) for y in results)
        found = dict(zip(results, map(np.asarray, wanted or answers(self.model(graph), inputs))))
        del graph.output[:]
        graph.output.extend(declared(y, value, False) for y, value in found.items())
        new = [value for value in graph.input if value.name not in self.inputs]
        del graph.input[:]
        graph.input.extend(new)
        self.graph.MergeFrom(graph)
        self.inputs |= inputs
        self.outputs |= found

    def __enter__(self):
        return self

    def __exit__(self, *error):
        save(self.name, self.model(self.graph), self.inputs, self.outputs)


def attention():
    with Family("attention", 25) as f:
        q, k, v = real(2, 4, 3, 4), Fed(real(2, 2, 5, 4)), Fed(real(2, 2, 5, 2))
        past = Fed(real(2, 2, 2, 4)), Fed(real(2, 2, 2, 2))
        seen = below(3, 3, 5) > 0
        seen[1] = False
        f.add("Attention", q, k, v, is_causal=1)
        f.add("Attention", q, k, v, Fed(seen), scale=0.3)
        f.add("Attention", q, k, v, Fed(real(2, 1, 3, 7)), *past, outputs=3, is_causal=1)
        f.add("Attention", q, k, v, real(3, 4), None, None, Fed(whole(2, 4)), is_causal=1)
        f.add("Attention", q, k, v, left_window_size=1, right_window_size=1)
        f.add("Attention", q, k, v, softcap=0.7)
        for mode in range(4):
            options = {"softcap": 0.7 * (mode > 0), "qk_matmul_output_mode": mode}
            f.add("Attention", q, k, v, real(3, 7), *past, outputs=4, **options)
        packed = real(2, 3, 8), Fed(real(2, 5, 4)), Fed(real(2, 5, 6))
        f.add("Attention", *packed, q_num_heads=4, kv_num_heads=2, is_causal=1)
        for turns, part in itertools.product((0, 1), (4, 6)):
            options = {"interleaved": turns, "rotary_embedding_dim": part % 6}
            tables = real(7, part // 2), real(7, part // 2), Fed(below(7, 2, 3))
            f.add("RotaryEmbedding", real(2, 2, 3, 6), *tables, **options)
            angles = Fed(real(2, 3, part // 2)), Fed(real(2, 3, part // 2))
            f.add("RotaryEmbedding", real(2, 3, 12), *angles, num_heads=2, **options)
        f.add("TensorScatter", real(2, 2, 4, 2), Fed(real(2, 2, 2, 2)), Fed(whole(2, 0)))
        f.add("TensorScatter", real(2, 4), Fed(real(2, 3)), whole(3, 6), axis=1, mode="circular")


def state_space():
    with Family("state_space", 29) as f:
        q, k, v = real(2, 3, 8), Fed(real(2, 3, 4)), Fed(real(2, 3, 6))
        state, heads = Fed(real(2, 2, 2, 3)), {"q_num_heads": 4, "kv_num_heads": 2}
        decay, beta = Fed(-abs(real(2, 3, 2))), Fed(abs(real(2, 3, 1)))
        f.add("LinearAttention", q, k, v, state, decay, beta, outputs=3, **heads)
        f.add("LinearAttention", q, k, v, outputs=2, update_rule="linear", scale=0.5, **heads)
        heads = {"q_num_heads": 1, "kv_num_heads": 1, "v_num_heads": 2, "update_rule": "gated"}
        f.add("LinearAttention", real(2, 3, 4), k, v, None, -abs(real(2, 3, 8)), outputs=2, **heads)
        weights, history = (real(3, 1, 3), real(3)), Fed(real(2, 3, 4))
        f.add("CausalConvWithState", real(2, 3, 5), *weights, outputs=2, activation="silu")
        f.add("CausalConvWithState", real(2, 3, 1), *weights, history, outputs=2, dilation=2)
        groups = Fed(below(3, 5, 2))
        f.add("GroupedMatMul", real(5, 4), real(3, 4, 6), groups, real(3, 6))
        f.add("GroupedMatMul", real(5, 4), Fed(real(3, 6, 4)), groups, transB=1)


def signal():
    with Family("signal", 20) as f:
        f.add("DFT", real(2, 12, 1))
        f.add("DFT", real(2, 7, 3, 2), one(10), one(1), inverse=1)
        f.add("DFT", real(2, 9, 3, 1), Fed(one(6)), Fed(one(-3)), onesided=1)
        f.add("DFT", real(1, 67, 1), onesided=1)
        f.add("DFT", real(2, 5, 2), inverse=1, onesided=1)
        f.add("DFT", real(2, 4, 2), Fed(one(7)), inverse=1, onesided=1)
        f.add("STFT", real(2, 21, 1), one(4), real(8))
        f.add("STFT", real(2, 11, 2), Fed(one(7)), None, Fed(one(3)), onesided=0)
        for op in ("HannWindow", "HammingWindow", "BlackmanWindow"):
            f.add(op, one(7))
            f.add(op, one(6, np.int32), periodic=0, output_datatype=T.DOUBLE)
        edges = one(20, np.float32), Fed(one(7000, np.float32))
        f.add("MelWeightMatrix", one(6), one(32), one(16000), *edges)


def sampling():
    with Family("sampling", 21) as f:
        image, grid = real(2, 2, 3, 4), Fed(real(2, 2, 3, 2) * 1.5)
        ways = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection"), (0, 1)
        for mode, outside, aligns in itertools.product(*ways):
            f.add("GridSample", image, grid, mode=mode, padding_mode=outside, align_corners=aligns)
        f.add("AffineGrid", real(2, 2, 3), whole(2, 1, 3, 2))
        f.add("AffineGrid", real(1, 3, 4), Fed(whole(1, 1, 2, 3, 2), True), align_corners=1)
        image, owners = real(2, 2, 6, 7), Fed(whole(1, 0, 1, 0))
        boxes = np.float32([[0, 1, 9, 8], [3, 3, 3.5, 4], [-6, -4, 30, 7], [-80, -90, 70, 60]])
        ways = ("avg", "max"), ("half_pixel", "output_half_pixel"), (0, 2)
        for mode, origin, samples in itertools.product(*ways):
            options = {"coordinate_transformation_mode": origin, "sampling_ratio": samples}
            options |= {"mode": mode, "output_height": 2, "spatial_scale": 0.5}
            f.add("RoiAlign", image, Fed(boxes), owners, **options)
        regions = Fed(np.column_stack([owners.value, boxes]).astype(np.float32))
        f.add("MaxRoiPool", image, regions, pooled_shape=[2, 3], spatial_scale=0.5)
    with Family("volumes", 22) as f:
        f.add("GridSample", real(2, 2, 3, 2, 4), Fed(real(2, 2, 1, 3, 3)))
        f.add("GridSample", real(1, 2, 5), Fed(real(1, 6, 1)), padding_mode="border")
        rest = real(4, 2, 2, 3), Fed(real(2, 24, 2, 3)), real(4), Fed(real(2, 12, 2, 3))
        slides = {"strides": [2, 1], "pads": [1, 0, 0, 2], "dilations": [1, 2]}
        f.add("DeformConv", real(2, 4, 4, 5), *rest, group=2, offset_group=2, **slides)


def pooling():
    with Family("pooling", 22) as f:
        ties = below(3, 2, 2, 5, 6, dtype=np.float32)
        slides = {"kernel_shape": [2, 3], "strides": [2, 1], "pads": [1, 0, 1, 2]}
        f.add("MaxPool", ties, outputs=2, **slides)
        f.add("MaxPool", ties, outputs=2, storage_order=1, dilations=[2, 1], ceil_mode=1, **slides)
        line = below(2, 1, 2, 7, dtype=np.uint8)
        f.add("MaxPool", line, outputs=2, kernel_shape=[3], pads=[2, 1])
        f.add("MaxPool", real(1, 2, 3, 4, 3), outputs=2, kernel_shape=[2, 2, 2], storage_order=1)
        places = Fed(random.permutation(32)[:8].reshape(1, 2, 2, 2))
        unpooling = {"kernel_shape": [2, 2], "strides": [2, 2]}
        f.add("MaxUnpool", real(1, 2, 2, 2), places, **unpooling)
        f.add("MaxUnpool", real(1, 2, 2, 2), places, whole(1, 2, 5, 4), **unpooling)
        f.add("LpPool", real(1, 2, 5, 6), **slides)
        f.add("LpPool", real(1, 2, 8), p=3, kernel_shape=[3], strides=[2], ceil_mode=1)
        f.add("GlobalLpPool", real(2, 2, 3, 2), p=1)
        slides = {"strides": [2, 1], "pads": [1, 0, 0, 1], "dilations": [1, 2]}
        f.add("Col2Im", real(2, 8, 8), whole(4, 5), Fed(whole(2, 2), True), **slides)
        f.add("CenterCropPad", real(5, 2, 3), Fed(whole(2, 6), True), axes=[0, -1])


def integers():
    with Family("integers", 29) as f:
        for dtype in (np.int8, np.uint16, np.int32, np.uint64):
            x = random.integers(-(2**63), 2**63, (2, 5)).astype(dtype)
            counts = np.array([0, 3, 8 * x.itemsize - 1, 8 * x.itemsize, -1]).astype(dtype)
            for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
                f.add(op, x, x[0, ::-1].copy())
            f.add("BitwiseNot", x)
            f.add("BitShift", x, counts, direction="LEFT")
            f.add("BitShift", x, Fed(counts), direction="RIGHT")
        f.add("BitCast", real(2, 2), to=T.INT32)
        f.add("BitCast", below(30000, 3, dtype=np.uint16), to=T.FLOAT16)
        f.add("Pack", below(32, 7, 2, dtype=np.uint8), bits=5, axis=0, output_type=T.UINT32)
        f.add("Pack", below(3, 2, 7, dtype=np.uint8), radix=3, group_size=5)
        f.add("Unpack", below(256, 2, 3, dtype=np.uint8), Fed(one(7)), bits=3)
        f.add("Unpack", below(243, 2, 2, dtype=np.uint8), one(8), radix=3, group_size=5, axis=0)
        f.add("Unique", below(5, 3, 4), outputs=4)
        f.add("Unique", below(4, 9, dtype=np.float32), outputs=4, sorted=0)
        f.add("Unique", below(2, 2, 7), outputs=4, axis=1, sorted=0)
        grams = {"pool_int64s": [2, 0, 1, 2, 2, 0, 0, 1, 2], "ngram_counts": [0, 2, 6]}
        grams |= {"ngram_indexes": [0, 1, 2, 3, 4], "weights": [0.5, 1.0, 2.0, 3.0, 4.0]}
        for mode, least, skips in (("TF", 1, 0), ("TFIDF", 2, 2), ("IDF", 1, 1)):
            lengths = {"min_gram_length": least, "max_gram_length": 3, "max_skip_count": skips}
            f.add("TfIdfVectorizer", below(4, 3, 20), mode=mode, **grams, **lengths)


def opset_29():
    with Family("opset_29", 29) as f:
        f.add("Swish", real(5), alpha=0.5)
        f.add("SwiGLU", real(2, 3), Fed(real(2, 3)))
        f.add("GeGLU", real(2, 3), Fed(real(2, 3)), approximate="tanh")
        f.add("Expm1", real(4))
        f.add("Log1p", abs(real(4)))
        f.add("Mod", real(6), np.float32([0.5, -0.5, 2, -2, np.inf, -np.inf]))
        f.add("CumProd", real(2, 4, 2), Fed(one(1)), exclusive=1, reverse=1)
        f.add("CumProd", below(5, 6, dtype=np.int32) + 1, one(0))
        extremes = np.float32([[-np.inf, -np.inf, 1, 200], [1, np.inf, np.inf, 0]])
        f.add("LogCumSumExp", extremes, axis=1)
        f.add("Det", real(3, 4, 4))
        f.add("Gemm", real(2, 4, 3), real(4, 2), real(2), transA=1)
        f.add("Gemm", real(4), real(2, 4), transA=1, transB=1)
        f.add("MeanVarianceNormalization", real(2, 3), axes=[1], epsilon=0.5)
        f.add("SpaceToDepth", real(1, 2, 2, 4), blocksize=2, mode="CRD")
        f.add("ScatterElements", real(2, 3), below(3, 2, 4), real(2, 4), axis=1, reduction="mean")
        f.add("ScatterND", below(9, 3, 2) - 6, below(3, 5, 1), below(9, 5, 2) - 6, reduction="mean")
        scales = np.float32([1, 1, 0.6, 1.3])
        corners = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
        f.add("Resize", real(1, 1, 4, 4), None, scales, **corners)


def opset_1():
    with Family("opset_1", 1) as f:
        x, row = real(2, 3, 2, 2), real(3)
        column = row[:, None, None]
        f.add("Add", x, row, broadcast=1, axis=1, consumed_inputs=[0, 0], wanted=[x + column])
        f.add("Less", x, row[:2], broadcast=1, wanted=[x < row[:2]])
        f.add("PRelu", x, row, wanted=[np.where(x < 0, x * column, x)])
        f.add("Reshape", x, shape=[0, -1], wanted=[x.reshape(2, -1)])
        f.add("Concat", x, Fed(x), wanted=[np.concatenate([x, x], 1)])
        f.add("Pad", row, paddings=[1, 2], wanted=[np.pad(row, (1, 2))])
        f.add("Tile", x, one(2, np.float32), one(1, np.float32), wanted=[np.tile(x, (1, 2, 1, 1))])
        f.add("Upsample", x, height_scale=2.0, width_scale=1.0, wanted=[x.repeat(2, 2)])
        f.add("Dropout", x, is_test=1, wanted=[x])
        f.add("Cast", row, to="INT32", wanted=[row.astype(np.int32)])


def sequences():
    model = parsed(
        """
        g (float[n] x, float[m] z) => (float[k] y, bool has, bool lacks) {
          list = SequenceConstruct(x, z)
          maybe = Optional(list)
          nothing = Optional <type = float> ()
          has = OptionalHasElement(maybe)
          lacks = OptionalHasElement(nothing)
          again = OptionalGetElement(maybe)
          total = ReduceSum(x)
          moved = SequenceMap(again, total) <
            body = b (float[i] a, float[1] t) => (float[i] c) { c = Add(a, t) }>
          y = ConcatFromSequence <axis = 0> (moved)
        }""",
        18,
    )
    inputs = {"x": real(2), "z": real(3)}
    save("sequences", model, inputs, dict(zip(("y", "has", "lacks"), answers(model, inputs))))


def without_answers():
    """The tests work these models' answers out."""
    models = {
        "random": """
        g (float[n] x, float[1, 3] logits, bool training) =>
            (float[n] normal, float[n] twin, double[n] uniform, float[n] seeded, bool[n] coins,
             int32[1, 4000] classes, float[n] dropped, bool[n] kept, float[2, 1] steps) {
          normal = RandomNormalLike <mean = 3.0, scale = 2.0> (x)
          twin = RandomNormalLike <mean = 3.0, scale = 2.0> (x)
          uniform = RandomUniformLike <low = -1.0, high = 3.0, dtype = 11> (x)
          seeded = RandomUniformLike <seed = 5.0> (x)
          coins = Bernoulli <dtype = 9> (x)
          classes = Multinomial <sample_size = 4000> (logits)
          ratio = Constant <value = float {0.75}> ()
          dropped, kept = Dropout(x, ratio, training)
          two = Constant <value = int64 {2}> ()
          steps = Loop(two, "") <body = b (int64 i, bool on) => (bool more, float[1] drawn) {
            more = Identity(on)
            drawn = RandomNormal <shape = [1]> ()
          }>
        }""",
        "noisy_rows": """
        g (float[batch, 2] x) => (float[batch, 2] y) {
          noise = RandomUniform <shape = [2]> ()
          y = Add(x, noise)
        }""",
        "optional_inputs": """
        g (float[batch, 2] x, float[2, columns] w, float[1] b) => (float[batch, columns] y)
            <float[2, 1] w = {1, 10}, float[1] b = {100}> {
          product = MatMul(x, w)
          y = Add(product, b)
        }""",
    }
    for name, text in models.items():
        onnx.save(parsed(text), ROOT / f"{name}.onnx")


if __name__ == "__main__":
    ort.set_default_logger_severity(4)
    shutil.rmtree(ROOT, ignore_errors=True)
    ROOT.mkdir()
    for make in (attention, state_space, signal, sampling, pooling, integers):
        make()
    for make in (opset_29, opset_1, sequences, without_answers):
        make()
