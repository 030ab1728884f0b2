"""Values and gradients of torch.nn.LSTM and torch.nn.GRU, in float64."""

import itertools

import numpy as np
import torch
from common import Store, versions, write_json
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

rng = np.random.default_rng(3)
BATCH, TIME, FEATURES = 3, 5, 2
LENGTHS = [2, 5, 1]


def normal(*shape: int, scale: float = 1) -> torch.Tensor:
    """Numbers that float32 holds exactly."""
    values = np.float32(scale * rng.standard_normal(shape))
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def case(cell: str, units: int, reverse: bool, lengths: bool) -> dict[str, torch.Tensor]:
    """The tensors of one case. The loss is the sum of each result times its `weight/`."""
    is_lstm = cell == "lstm"
    width = (4 if is_lstm else 3) * units
    given = {
        "x": normal(BATCH, TIME, FEATURES),
        "hidden": normal(BATCH, units),
        "input_weights": normal(FEATURES, width, scale=0.5),
        "recurrent_weights": normal(units, width, scale=0.3),
        "bias": normal(width, scale=0.5),
    }
    given |= {"cell": normal(BATCH, units)} if is_lstm else {"recurrent_bias": normal(width)}
    parameters = {
        "weight_ih_l0": given["input_weights"].T,
        "weight_hh_l0": given["recurrent_weights"].T,
        "bias_ih_l0": given["bias"],
        "bias_hh_l0": given.get("recurrent_bias", torch.zeros(width, dtype=torch.float64)),
    }
    # PyTorch runs a layer in reverse only as the second half of a bidirectional one.
    parameters |= {f"{name}_reverse": value for name, value in parameters.items()}
    kind = torch.nn.LSTM if is_lstm else torch.nn.GRU
    layer = kind(FEATURES, units, bidirectional=True, dtype=torch.float64)
    states = tuple(given[name].expand(2, -1, -1) for name in ("hidden", "cell") if name in given)
    counts = LENGTHS if lengths else [TIME] * BATCH
    packed = pack_padded_sequence(given["x"], counts, batch_first=True, enforce_sorted=False)
    output, final = torch.func.functional_call(
        layer, parameters, (packed, states if is_lstm else states[0])
    )
    side = int(reverse)
    results = {"output": pad_packed_sequence(output, batch_first=True)[0].chunk(2, -1)[side]}
    for name, state in zip(("hidden", "cell"), final if is_lstm else (final,), strict=False):
        results[name] = state[side]
    weights = {name: normal(*result.shape) for name, result in results.items()}
    loss = sum((results[name] * weights[name]).sum() for name in results)
    gradients = dict(zip(given, torch.autograd.grad(loss, list(given.values())), strict=True))
    groups = {"in": given, "out": results, "weight": weights, "gradient": gradients}
    return {f"{group}/{k}": v for group, each in groups.items() for k, v in each.items()}


def main() -> None:
    store, cases = Store(), []
    for cell, reverse, lengths in itertools.product(("lstm", "gru"), (False, True), (False, True)):
        units = 17 if reverse == lengths else 3
        name = cell + "_reverse" * reverse + "_lengths" * lengths
        for key, value in case(cell, units, reverse, lengths).items():
            store.put(f"{name}/{key}", value)
        cases.append(
            {"name": name, "cell": cell, "units": units, "reverse": reverse}
            | {"lengths": LENGTHS if lengths else None}
        )
    store.save("recurrent.safetensors")
    tools = versions("torch", "numpy", "safetensors")
    write_json("recurrent.json", {"tools": tools, "rtol": 1e-4, "atol": 1e-5, "cases": cases})


if __name__ == "__main__":
    main()
