"""Small models of the floating-point ops of com.microsoft, with ONNX Runtime's outputs."""

import shutil

import numpy as np
import torch
from torch.nn import functional

from common import HERE
from onnx_domains import Nodes, random, real

ROOT = HERE / "onnx_microsoft"
F, no = np.float32, None


def nodes():
    return Nodes("com.microsoft")


def flags(*shape):
    """A mask that leaves each query its first key."""
    return np.int32((random.random(shape) < 0.7) | (np.arange(shape[-1]) == 0))


def attention():
    n, weights, bias = nodes(), real(3, 12), real(12)
    for mask in (no, "ends", "bounds", "keys", "pairs"):
        n.add("Attention", "x", weights, bias, mask, num_heads=2)
    n.add("Attention", "x", weights, bias, "keys", no, "bias", num_heads=2, mask_filter_value=-2.0)
    n.add("Attention", "x", weights, bias, "keys", num_heads=2, unidirectional=1, scale=0.3)
    n.add("Attention", "x", real(3, 14), real(14), num_heads=2, qkv_hidden_sizes=[4, 4, 6])
    for causal in (0, 1):
        operands = "x", weights, bias, "all_keys", "past"
        n.add("Attention", *operands, gives=(F, F), num_heads=2, unidirectional=causal)

    def run(batch, time, past):
        ends = random.integers(1, time + 1, batch, np.int32)
        return {
            "x": real(batch, time, 3),
            "ends": ends,
            "bounds": np.concatenate([ends, ends // 2]),
            "keys": flags(batch, time),
            "pairs": flags(batch, time, time),
            "bias": real(1, 2, time, time),
            "all_keys": flags(batch, past + time),
            "past": real(2, batch, 2, past, 2),
        }

    n.save(ROOT / "attention", [run(2, 5, 3), run(3, 1, 4), run(1, 4, 0)])


def multi_head():
    n, op = nodes(), "MultiHeadAttention"
    n.add(op, "q", "k", "wide_v", real(14), "ends", num_heads=2)
    n.add(op, "q", "k", "v", no, "keys", "bias", num_heads=2, scale=0.2)
    n.add(op, "q", "k", "v", num_heads=2, unidirectional=1)
    n.add(op, "q", "q", "q", gives=(F, F, F), num_heads=2, unidirectional=1)
    n.add(op, "q", "cached_k", "cached_v", real(12), gives=(F, no, no, F), num_heads=2)
    operands = "q", "q", "q", real(12), no, no, "cached_k", "cached_v"
    n.add(op, *operands, gives=(F, F, F), num_heads=2, unidirectional=1)

    def run(batch, queries, keys):
        return {
            "q": real(batch, queries, 4),
            "k": real(batch, keys, 4),
            "v": real(batch, keys, 4),
            "wide_v": real(batch, keys, 6),
            "cached_k": real(batch, 2, keys, 2),
            "cached_v": real(batch, 2, keys, 2),
            "ends": random.integers(1, keys + 1, batch, np.int32),
            "keys": flags(batch, keys),
            "bias": real(batch, 1, queries, keys),
        }

    n.save(ROOT / "multi_head", [run(2, 3, 5), run(1, 1, 4)])


def grouped():
    n, angles = nodes(), real(12, 8)

    def add(*more, qkv=("q", "k", "v"), gives=(F,), **attributes):
        operands = *qkv, "past_k", "past_v", "last", "total", *more
        gives = gives if len(gives) > 1 else (F, F, F)
        n.add(
            "GroupQueryAttention", *operands, gives=gives, num_heads=2, kv_num_heads=1, **attributes
        )
        if n.nodes[3:]:  # The caches are the same in the later nodes.
            n.outputs = [y for y in n.outputs if y.name not in n.nodes[-1].output[1:3]]

    rotary = np.cos(angles), np.sin(angles)
    add()
    add(*rotary, qkv=("qkv", no, no), do_rotary=1, local_window_size=2)
    add(*rotary, "positions", do_rotary=1, rotary_interleaved=1, scale=0.1)
    add(no, no, no, "bias", softcap=1.5)
    add(no, no, no, "bias", real(2))
    add(smooth_softmax=1)
    add(causal=0)
    add(gives=(F, F, F, F), qk_output=2)

    def run(time, room, lengths):
        batch, total = len(lengths), max(lengths)
        return {
            "q": real(batch, time, 32),
            "k": real(batch, time, 16),
            "v": real(batch, time, 16),
            "qkv": real(batch, time, 64),
            "past_k": real(batch, 1, room, 16),
            "past_v": real(batch, 1, room, 16),
            "last": np.int32(lengths) - 1,
            "total": np.array(total, np.int32),
            "positions": random.integers(0, 5, (batch, time)),
            "bias": real(batch, 2, time, total),
        }

    # A prompt, a token for sequences of two lengths, and a second prompt into a longer cache.
    n.save(ROOT / "grouped", [run(3, 0, [3, 3]), run(1, 4, [5, 3]), run(2, 7, [5])])


def rotary():
    n, op = nodes(), "RotaryEmbedding"
    whole, part = (real(9, 2), real(9, 2)), (real(9, 1), real(9, 1))
    for interleaved in (0, 1):
        n.add(op, "x", "positions", *whole, interleaved=interleaved)
        n.add(op, "heads", "offset", *whole, interleaved=interleaved)
    n.add(op, "x", "offset", *part, rotary_embedding_dim=2, num_heads=2)

    def run(batch, time):
        return {
            "x": real(batch, time, 8),
            "heads": real(batch, 3, time, 4),
            "positions": random.integers(0, 9, (batch, time)),
            "offset": np.array([time]),
        }

    n.save(ROOT / "rotary", [run(2, 3), run(1, 1)])


def norms():
    n, with_sum = nodes(), (F, no, no, F)
    n.add("SkipLayerNormalization", "x", "skip", real(4))
    n.add("SkipLayerNormalization", "x", "skip", real(4), real(4), real(4), gives=with_sum)
    n.add(
        "SkipSimplifiedLayerNormalization",
        "x",
        "skip",
        real(4),
        real(4),
        gives=with_sum,
        epsilon=0.1,
    )
    n.add("SimplifiedLayerNormalization", "x", real(4), gives=(F, F), domain="")
    words, places, scale = real(5, 4), real(6, 4), (real(4), real(4))
    op = "EmbedLayerNormalization"
    n.add(op, "ids", "mask", words, places, real(2, 4), *scale, "mask", gives=(F, np.int32, F))
    n.add(op, "ids", no, words, places, no, *scale, no, "ids", gives=(F, np.int32))

    def run(batch, time):
        return {
            "x": real(batch, time, 4),
            "skip": real(batch, time, 4),
            "ids": random.integers(0, 5, (batch, time), np.int32),
            "mask": np.int32(np.arange(time) <= np.arange(batch)[:, None]),
        }

    n.save(ROOT / "norms", [run(2, 3), run(3, 6)])


def encoder():
    """A BERT as the optimizer writes it, whose mask reaches the attention as lengths."""
    n, scale = nodes(), (real(4), real(4))
    operands = "ids", no, real(5, 4), real(6, 4), no, *scale, "mask"
    n.add("EmbedLayerNormalization", *operands, gives=(F, np.int32))
    x, lengths = n.nodes[0].output
    n.add("Attention", x, real(4, 12), real(12), lengths, num_heads=2)
    n.add("SkipLayerNormalization", n.nodes[1].output[0], x, *scale)
    shapes = (2, 3), (1, 5)
    runs = [{"ids": random.integers(0, 5, s, np.int32), "mask": flags(*s)} for s in shapes]
    n.save(ROOT / "encoder", runs)


def fused():
    n = nodes()
    n.add("Gelu", "x").add("BiasGelu", "x", real(3)).add("FastGelu", "x")
    n.add("FastGelu", "x", real(3)).add("QuickGelu", "x").add("QuickGelu", "x", alpha=1.0)
    n.add("FusedMatMul", "x", real(5, 3), transB=1, alpha=0.5)
    n.add("FusedMatMul", "x", "x", transA=1, transBatchA=1, transBatchB=1)
    n.add("TransposeMatMul", "x", real(2, 4), transA=1)
    n.add("FusedGemm", "rows", real(3, 4), real(4), activation="Relu", alpha=2.0)
    n.add("FusedGemm", "rows", real(4, 3), activation="LeakyRelu", activation_alpha=0.2, transB=1)
    n.add("CDist", "rows", real(4, 3), metric="euclidean")
    for name, given in (("Tanh", no), ("Clip", [-0.5, 0.7]), ("HardSigmoid", [0.3, 0.4])):
        operands = "image", real(2, 2, 3, 3), real(2), "image"
        n.add("FusedConv", *operands, pads=[1] * 4, activation=name, activation_params=given)
    runs = [{"x": real(b, 2, 3), "rows": real(b, 3), "image": real(b, 2, 3, b + 1)} for b in (1, 3)]
    n.save(ROOT / "fused", runs)


def diffusion():
    """ONNX Runtime has these only for GPUs, so the outputs are PyTorch's."""
    n, scale, shift, bias = nodes(), real(4), real(4), real(4)
    filters, weights = real(3, 2, 2, 4), real(4, 4)
    n.add("GroupNorm", "x", scale, shift, groups=2, activation=0, channels_last=0)
    n.add("SkipGroupNorm", "x", scale, shift, "skip", bias, gives=(F, F), groups=2, activation=1)
    n.add("NhwcConv", "x", filters, strides=[2, 1])
    n.add("BiasSplitGelu", "x", bias).add("BiasAdd", "x", bias, "x")
    n.add("GemmFastGelu", "x", weights, bias)

    def expected(inputs):
        x, t = torch.tensor(inputs["x"]), torch.tensor
        total, biased = x + t(inputs["skip"])[:, None, None] + t(bias), x + t(bias)
        normalized = functional.group_norm(total.movedim(-1, 1), 2, t(scale), t(shift))
        results = (
            functional.group_norm(x, 2, t(scale), t(shift)),
            functional.silu(normalized).movedim(1, -1),
            total,
            functional.conv2d(x.movedim(-1, 1), t(filters).movedim(-1, 1), None, (2, 1)).movedim(
                1, -1
            ),
            biased[..., :2] * functional.gelu(biased[..., 2:]),
            biased + x,
            functional.gelu(x @ t(weights) + t(bias), approximate="tanh"),
        )
        return {y.name: value.contiguous().numpy() for y, value in zip(n.outputs, results)}

    runs = [{"x": real(b, 4, b + 1, 4), "skip": real(b, 4)} for b in (1, 2)]
    n.save(ROOT / "diffusion", runs, expected)


def refusals():
    x = real(1, 2, 4)
    n = nodes().add("Attention", "x", real(4, 12), real(12), num_heads=3)
    n.refuse(ROOT, "heads", x=x)
    n = nodes().add("Attention", "x", real(4, 12), real(12), num_heads=2, do_rotary=1)
    n.refuse(ROOT, "rotary", x=x)
    n = nodes().add("FusedConv", "x", real(1, 2, 1), activation="Add")
    n.refuse(ROOT, "activation", x=x)
    operands = "x", "x", "x", no, no, np.int32([1]), np.int32(2), no, no, no, real(1, 1, 1, 2, 2)
    n = nodes().add("GroupQueryAttention", *operands, num_heads=1, kv_num_heads=1)
    n.refuse(ROOT, "bias", x=x)


if __name__ == "__main__":
    shutil.rmtree(ROOT, ignore_errors=True)
    for make in (
        attention,
        multi_head,
        grouped,
        rotary,
        norms,
        encoder,
        fused,
        diffusion,
        refusals,
    ):
        make()
