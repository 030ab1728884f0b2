"""Small quantized models in every form, with ONNX Runtime's outputs.

ONNX Runtime's products of u8 with i8 saturate on a CPU without VNNI, so run this on one that has it.
"""

import shutil
import tempfile

import numpy as np
import onnx
from onnx import TensorProto as T
from onnx import helper, numpy_helper
from onnxruntime import quantization

from common import HERE
from onnx_domains import Nodes, declared, random, real, save

ROOT = HERE / "onnx_quantized"
F, U8, I8, I32, no = np.float32, np.uint8, np.int8, np.int32, None


def levels(dtype, *shape):
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


def scales(*shape, about=0.02):
    return F(about * random.uniform(0.5, 1.5, shape))


class Chain(Nodes):
    """Nodes that read one another."""

    def __init__(self):
        super().__init__("com.microsoft")

    def then(self, op, *operands, domain="", **attributes):
        """Adds a node whose one result is no output of the model, and returns its name."""
        self.add(op, *operands, domain=domain, **attributes)
        return self.outputs.pop().name

    def packed(self, kind, values):
        """A weight of 4 or 2 bits."""
        name = f"packed{len(self.weights)}"
        self.weights.append(helper.make_tensor(name, kind, values.shape, values.ravel()))
        return name

    def give(self, name, dtype=F):
        self.outputs.append(declared(name, dtype, None))

    def model(self, runs):
        model = super().model(runs)
        model.opset_import[0].version = 21
        return model


def integer():
    n = Chain()

    def add(op, *operands, gives=I32, **attributes):
        n.add(op, *operands, gives=(gives,), domain="", **attributes)

    add("MatMulInteger", "rows", levels(I8, 7, 19), U8(130), levels(I8, 19))
    add("MatMulInteger", "rows", levels(U8, 2, 1, 7, 5), no, U8(9))
    add("MatMulInteger", "rows", levels(I8, 7), U8(3))
    add("MatMulInteger", "rows", "columns", U8(100), I8(-4))
    add("ConvInteger", "images", levels(U8, 5, 6, 3, 2), U8(77), U8(200), pads=[1, 0, 2, 1])
    add("ConvInteger", "images", levels(U8, 6, 1, 3, 3), group=6, strides=[2, 1], pads=[1] * 4)
    add("ConvInteger", "lines", levels(U8, 4, 3, 3), U8(5), group=2, dilations=[2], pads=[3, 1])
    add("ConvInteger", "cubes", levels(U8, 2, 1, 2, 2, 2), U8(5), U8(128), pads=[1] * 6)
    result = F(0.5), U8(120)
    x, y = ("rows", F(0.03), U8(128)), (levels(I8, 7, 9), scales(9), np.zeros(9, I8))
    add("QLinearMatMul", *x, *y, *result, gives=U8)
    for shape, attributes in (
        ((8, 6, 3, 3), {"pads": [1] * 4}),
        ((4, 3, 1, 1), {"group": 2, "strides": [2, 2]}),
        ((3, 6, 3, 3), {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    ):
        weights = levels(I8, *shape), scales(shape[0], about=0.005), np.zeros(shape[0], I8)
        bias = I32(random.integers(-9000, 9000, shape[0]))
        add(
            "QLinearConv", "images", F(0.03), U8(0), *weights, *result, bias, gives=U8, **attributes
        )

    def run(batch, size):
        return {
            "rows": levels(U8, batch, size, 7),
            "columns": levels(I8, batch, 7, size + 12),
            "images": levels(U8, batch, 6, size, size + 1),
            "lines": levels(U8, batch, 6, size),
            "cubes": levels(U8, batch, 1, 2, 3, size),
        }

    n.save(ROOT / "integer", [run(2, 7), run(1, 4)])


def network():
    """A float model with each kind of layer that quantizers treat in a way of its own."""
    n = Chain()

    def conv(x, *shape, **attributes):
        weights = real(*shape) / F(np.sqrt(np.prod(shape[1:])))
        return n.then("Conv", x, weights, real(shape[0]), **attributes)

    x = n.then("Relu", conv("x", 8, 3, 3, 3, pads=[1] * 4))
    x = n.then("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = n.then("Clip", conv(x, 8, 1, 3, 3, group=8, pads=[1] * 4), F(0), F(6))
    x = n.then("Add", x, conv(y, 8, 8, 1, 1))
    gated = n.then("Mul", x, n.then("Sigmoid", x))
    x = n.then("Concat", gated, n.then("LeakyRelu", x, alpha=0.1), axis=1)
    x = n.then("GlobalAveragePool", n.then("AveragePool", x, kernel_shape=[2, 2]))
    x = n.then("Gemm", n.then("Flatten", x), real(20, 16) / 4, real(20), transB=1)
    n.give(n.then("Add", n.then("MatMul", x, real(20, 10) / 4), real(10)))
    return n


def quantized_networks():
    runs = [{"x": real(2, 3, 12, 12)}, {"x": real(1, 3, 9, 14)}]
    model = onnx.shape_inference.infer_shapes(network().model(runs))

    class Calibration(quantization.CalibrationDataReader):
        def __init__(self):
            self.left = iter(runs)

        def get_next(self):
            return next(self.left, None)

    kinds, forms = quantization.QuantType, quantization.QuantFormat
    signed = {"ActivationSymmetric": True, "QuantizeBias": False}
    for name, options in {
        "qdq": {"per_channel": True, "activation_type": kinds.QUInt8},
        "qdq_signed": {"activation_type": kinds.QInt8, "extra_options": signed},
        "operators": {"quant_format": forms.QOperator, "activation_type": kinds.QUInt8},
        "dynamic": None,
    }.items():
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, source := f"{folder}/in.onnx")
            if options is None:
                quantization.quantize_dynamic(source, source, weight_type=kinds.QUInt8)
            else:
                quantization.quantize_static(source, source, Calibration(), **options)
            save(ROOT / name, onnx.load(source), runs)


def weights():
    n = Chain()
    for bits, depth, block, has_zeros in (
        (4, 40, 16, 0),
        (4, 64, 32, 1),
        (8, 40, 16, 1),
        (2, 64, 16, 0),
    ):
        blocks = -(-depth // block)
        zeros = levels(U8, 21, -(-blocks * bits // 8)) if has_zeros else no
        operands = (
            levels(U8, 21, blocks, block * bits // 8),
            scales(21, blocks),
            zeros,
            no,
            real(21),
        )
        n.add("MatMulNBits", f"x{depth}", *operands, K=depth, N=21, bits=bits, block_size=block)
    shape = {"K": 64, "N": 5, "bits": 4, "block_size": 16}
    stored = levels(U8, 5, 4, 8), scales(5, 4)
    n.add("MatMulNBits", "x64", *stored, real(5, 4) + 8, **shape)
    n.add("MatMulNBits", "x64", *stored, no, I32(random.permutation(64) // 16), **shape)

    def nibbles(kind, *shape):
        return n.packed(kind, random.integers(0, 16, shape) - (8 if kind == T.INT4 else 0))

    for operands, attributes in (
        ((nibbles(T.INT4, 40, 9), scales(3, 9)), {"axis": 0, "block_size": 16}),
        (
            (nibbles(T.UINT4, 40, 6), scales(5, 6), nibbles(T.UINT4, 5, 6)),
            {"axis": 0, "block_size": 8},
        ),
        ((nibbles(T.INT4, 40, 6), scales(40, 2)), {"axis": 1, "block_size": 3}),
        ((levels(I8, 40, 18), scales(18), levels(I8, 18)), {"axis": 1}),
        ((levels(U8, 40, 3), F(0.01), U8(100)), {}),
    ):
        table = n.then("DequantizeLinear", *operands, **attributes)
        n.give(n.then("MatMul", "x40", table))
        n.give(n.then("Gather", table, "ids"))
    n.give(n.then("MatMul", "x40", n.then("Cast", np.float16(real(40, 33)), to=T.FLOAT)))

    table = {"block_size": 16, "gather_axis": 0, "quantize_axis": 1}
    n.add("GatherBlockQuantized", levels(U8, 7, 16), "ids", scales(7, 2), bits=4, **table)
    n.add(
        "GatherBlockQuantized",
        levels(U8, 7, 32),
        "ids",
        scales(7, 2),
        levels(U8, 7, 2),
        bits=8,
        **table,
    )
    n.add(
        "GatherBlockQuantized",
        nibbles(T.INT4, 7, 20),
        "ids",
        scales(7, 2),
        nibbles(T.INT4, 7, 2),
        **table,
    )
    n.add(
        "GatherBlockQuantized",
        nibbles(T.UINT4, 20, 3),
        "ids",
        scales(2, 3),
        **table | {"quantize_axis": 0},
    )

    for zero in (nibbles(T.INT4), nibbles(T.UINT4), np.int16(-9), np.uint16(30000)):
        steps = n.then("QuantizeLinear", "x40", F(0.2), zero)
        n.give(n.then("DequantizeLinear", steps, F(0.2), zero))
    each = scales(40), levels(I8, 40)
    n.give(n.then("QuantizeLinear", "x40", *each, axis=-1), I8)

    def run(*rows):
        return {"x40": real(*rows, 40), "x64": real(*rows, 64), "ids": random.integers(-7, 7, rows)}

    n.save(ROOT / "weights", [run(2, 4), run(1, 1)])


def corners():
    n, one = Chain(), (F(0.01), U8(128))
    wide = n.then("Cast", n.packed(T.INT4, np.array(-3)), to=T.INT8)
    n.give(n.then("QuantizeLinear", "x", F(0.02), wide), I8)
    wide = n.then("Cast", n.packed(T.INT4, random.integers(-8, 8, (4, 6))), to=T.INT8)
    n.give(n.then("MatMul", "x", n.then("DequantizeLinear", wide, F(0.1), I8(100))))
    n.add("MatMulIntegerToFloat", "square", levels(I8, 4, 4), scales(4), F(0.1))
    n.add("DynamicQuantizeMatMul", "x", levels(I8, 4, 5), scales(1, 5), levels(I8, 1, 5))
    n.add("QLinearSoftmax", "images", *one, F(1 / 256), U8(0), gives=(U8,), opset=11)
    n.give(n.then("Gather", n.then("Cast", np.float16(real(700, 3)), to=T.FLOAT), "ids"))
    n.give(n.then("DequantizeLinear", "square", "scales"))
    # The sum of these levels is past the range of i32.
    deep = [
        n.then("DequantizeLinear", n.then("Expand", x, np.int64(shape)), F(0.01))
        for x, shape in (("top", [1, 40000]), (U8(255), [40000, 1]))
    ]
    n.give(n.then("Round", n.then("Div", n.then("MatMul", *deep), F(1e4))))

    def run(rows, count):
        return {
            "x": real(rows, 4),
            "square": levels(U8, 4, 4),
            "images": levels(U8, rows, 3, 4),
            "ids": random.integers(0, 700, rows),
            "scales": scales(count),
            "top": np.array(255, U8),
        }

    n.save(ROOT / "corners", [run(3, 4), run(2, 1)])


def rounded_input():
    n = Chain()
    operands = levels(U8, 40, 3, 16), scales(40, 3), levels(U8, 40, 2)
    n.add("MatMulNBits", "x", *operands, K=96, N=40, bits=4, block_size=32, accuracy_level=4)
    n.save(ROOT / "rounded_input", [{"x": real(9, 96)}, {"x": real(1, 96)}])


def transformer():
    """What ONNX Runtime's optimiser and its dynamic quantizer write together."""
    n, one = Chain(), (F(0.01), U8(128))
    matrix = levels(I8, 8, 24)
    n.add("DynamicQuantizeMatMul", "x", matrix, scales(24), levels(I8, 24), real(24))
    n.add("MatMulIntegerToFloat", "levels", matrix, F(0.01), scales(24), U8(128), no, real(24))
    operands = "levels", matrix, real(24), F(0.01), scales(24, about=0.005), "ends", U8(128)
    n.add("QAttention", *operands, np.zeros(24, I8), num_heads=2)
    tables = [levels(U8, *shape) for shape in ((9, 8), (6, 8), (2, 8), (8,), (8,))]
    parameters = [one[0]] * 5 + [one[1]] * 5
    n.add("QEmbedLayerNormalization", "ids", "segments", *tables, no, *parameters, gives=(F, I32))
    n.add("QLinearSoftmax", "levels", *one, F(1 / 256), U8(0), gives=(U8,), axis=-1, opset=13)
    n.add("QLinearWhere", "flags", "levels", *one, U8([7]), F(0.02), U8(0), *one, gives=(U8,))
    gates = levels(I8, 1, 8, 12), levels(I8, 1, 3, 12), real(1, 24), no, no, no, no
    parameters = scales(1, 12, about=0.003), np.zeros((1, 12), I8), scales(1, about=0.003), I8([0])
    lstm = Chain().add("DynamicQuantizeLSTM", "x", *gates, *parameters, gives=(F, F), hidden_size=3)
    lstm.save(ROOT / "lstm", [{"x": real(5, 2, 8)}, {"x": real(2, 1, 8)}])

    def run(batch, time):
        return {
            "x": real(batch, time, 8),
            "levels": levels(U8, batch, time, 8),
            "flags": random.random((batch, time, 8)) < 0.5,
            "ends": random.integers(1, time + 1, batch, I32),
            "ids": random.integers(0, 9, (batch, time), I32),
            "segments": random.integers(0, 2, (batch, time), I32),
        }

    n.save(ROOT / "transformer", [run(2, 5), run(1, 3)])


def refused():
    x, stored = real(2, 32), (levels(U8, 4, 2, 8), scales(4, 2))
    shape = {"K": 32, "N": 4, "bits": 4, "block_size": 16}
    for name, change in {
        "bits": {"bits": 3},
        "columns": {"N": 5},
        "prepacked": {"weight_prepacked": 1},
    }.items():
        Chain().add("MatMulNBits", "x", *stored, **shape | change).refuse(ROOT, name, x=x)
    n = Chain()
    n.give(n.then("MatMul", "x", n.then("DequantizeLinear", levels(I8, 32, 4), scales(3))))
    n.refuse(ROOT, "scales", x=x)
    n = Chain()
    n.give(n.then("MatMulInteger", "x", levels(I8, 32, 4), I8(1)), I32)
    n.refuse(ROOT, "zero", x=levels(U8, 2, 32))
    n = Chain()
    n.weights.append(numpy_helper.from_array(levels(U8, 3), "short"))
    n.weights[0].data_type, n.weights[0].dims[0] = T.INT4, 7
    n.give(n.then("DequantizeLinear", "short", "x"))
    n.refuse(ROOT, "short", x=F(1))


def main():
    shutil.rmtree(ROOT, ignore_errors=True)
    for make in (
        integer,
        quantized_networks,
        weights,
        corners,
        rounded_input,
        transformer,
        refused,
    ):
        make()


if __name__ == "__main__":
    main()
