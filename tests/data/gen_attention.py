"""Values and gradients of attention and RMS norm, and of their layers, from PyTorch in float64."""
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from common import Store, versions, write_json

rng = np.random.default_rng(1)
store = Store()
cases: list[dict[str, Any]] = []


def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor | None = None,
              causal: bool = False, scale: float | None = None, time_first: bool = False) -> torch.Tensor:
    if time_first:
        return attention(*(x.transpose(-3, -2) for x in (q, k, v)), mask, causal, scale).transpose(-3, -2)
    if causal and mask is not None:  # PyTorch takes only one of the two.
        mask, causal = mask & torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril(), False
    return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=scale, enable_gqa=True)


def attention_layer(x: torch.Tensor, memory: torch.Tensor, *rest: torch.Tensor, heads: int, key_heads: int,
                    causal: bool) -> torch.Tensor:
    """`rest` has the weights and the bias of the query, key, value and output layers, and then any mask."""
    size = x.shape[-1] // heads
    q, k, v = ((source @ rest[2 * i] + rest[2 * i + 1]).unflatten(-1, (-1, size))
               for i, source in enumerate((x, memory, memory)))
    assert k.shape[-2] == key_heads
    y = attention(q, k, v, *rest[8:], causal=causal, time_first=True).flatten(-2) @ rest[6] + rest[7]
    if key_heads == heads and not causal and len(rest) == 8:  # PyTorch's own layer must agree.
        own, _ = F.multi_head_attention_forward(
            x.transpose(0, 1), memory.transpose(0, 1), memory.transpose(0, 1), x.shape[-1], heads,
            torch.cat([w.T for w in rest[0:6:2]]), torch.cat(rest[1:6:2]), None, None, False, 0, rest[6].T, rest[7])
        torch.testing.assert_close(y, own.transpose(0, 1))
    return y


def rms_norm(x: torch.Tensor, scale: torch.Tensor, epsilon: float, axis: int = -1) -> torch.Tensor:
    return F.rms_norm(x, x.shape[axis:], scale, epsilon)


OPS: dict[str, Callable[..., torch.Tensor]] = dict(attention=attention, attention_layer=attention_layer,
                                                   rms_norm=rms_norm, rms_norm_layer=rms_norm)


def normal(*shape: int, scale: float = 1) -> np.ndarray:
    return (scale * rng.standard_normal(shape)).astype(np.float32)


def case(op: str, label: str, *inputs: np.ndarray, **attrs: Any) -> None:
    name = f"{op}.{label}"
    xs = [torch.tensor(a, dtype=torch.float64, requires_grad=True) if a.dtype.kind == "f" else torch.tensor(a)
          for a in inputs]
    y = OPS[op](*xs, **attrs)
    cotangent = torch.tensor(normal(*y.shape))
    y.backward(cotangent.double())
    assert y.isfinite().all() and all(x.grad is None or x.grad.isfinite().all() for x in xs), name
    cases.append(dict(name=name, op=op, attrs=attrs,
                      inputs=[store.put(f"{name}/in{i}", a) for i, a in enumerate(inputs)],
                      output=store.put(f"{name}/out", y), cotangent=store.put(f"{name}/cotangent", cotangent),
                      grads=[None if x.grad is None else store.put(f"{name}/grad{i}", x.grad)
                             for i, x in enumerate(xs)]))


def qkv(queries: int, keys: int, heads: int = 2, key_heads: int = 2, batch: tuple[int, ...] = (2,)) -> list[np.ndarray]:
    return [normal(*batch, heads, queries, 4), normal(*batch, key_heads, keys, 4), normal(*batch, key_heads, keys, 3)]


def projections(features: int, key_features: int) -> list[np.ndarray]:
    return [part for width in (features, key_features, key_features, features)
            for part in (normal(features, width, scale=0.4), normal(width, scale=0.2))]


seen = rng.random((2, 1, 5, 7)) < 0.6
seen[0, 0, 2] = False  # A query that sees no key.
padding = np.arange(7) < np.array([7, 4]).reshape(2, 1, 1, 1)

case("attention", "plain", *qkv(5, 7))
case("attention", "scaled", *qkv(5, 7, batch=()), scale=1.5)
case("attention", "causal", *qkv(19, 19, batch=(1,)), causal=True)
case("attention", "causal_with_more_keys", *qkv(3, 7), causal=True)
case("attention", "causal_with_more_queries", *qkv(7, 3), causal=True)
case("attention", "boolean_mask", *qkv(5, 7), seen)
case("attention", "causal_and_padded", *qkv(7, 7), padding, causal=True)
case("attention", "additive_mask", *qkv(5, 7), np.where(seen, normal(2, 2, 5, 7), -np.inf).astype(np.float32))
case("attention", "matrix_as_mask", *qkv(5, 7), normal(5, 7))
case("attention", "grouped", *qkv(5, 7, heads=6), seen)
case("attention", "decoding", *qkv(1, 110, heads=3, key_heads=1, batch=(1,)))
case("attention", "time_first", normal(2, 5, 4, 4), normal(2, 7, 2, 4), normal(2, 7, 2, 3), seen, time_first=True)
case("attention", "broadcast_batch", normal(2, 1, 2, 3, 4), normal(3, 2, 5, 4), normal(1, 3, 2, 5, 3))
case("attention_layer", "cross", normal(2, 5, 8), normal(2, 7, 8), *projections(8, 8), heads=2, key_heads=2, causal=False)
case("attention_layer", "grouped_causal_masked", normal(2, 7, 8), normal(2, 7, 8), *projections(8, 4), padding,
     heads=4, key_heads=2, causal=True)
case("rms_norm", "last_axis", normal(3, 2, 21), normal(21), epsilon=1e-6)
case("rms_norm", "two_axes", normal(3, 2, 5, scale=0.1), normal(2, 5), epsilon=1e-2, axis=1)
case("rms_norm_layer", "plain", normal(2, 3, 8, scale=0.1), normal(8), epsilon=1e-3)

store.save("attention.safetensors")
write_json("attention.json", {"tools": versions("torch", "numpy", "safetensors"), "cases": cases})
