#!/usr/bin/env python3
"""Writes onnx_policies/: tiny policies, in the ways that people export them from PyTorch."""
import shutil
import warnings
from pathlib import Path

import onnx
import torch
from torch import nn

FOLDER = Path("onnx_policies")


class Net(nn.Module):
    """Calls `forward(self, *inputs)`. Each keyword is a layer, a parameter, or else a buffer."""

    def __init__(self, forward, **members):
        super().__init__()
        self.function = forward
        for name, member in members.items():
            if isinstance(member, (nn.Module, nn.Parameter)):
                setattr(self, name, member)
            else:
                self.register_buffer(name, member)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def mlp(inputs, outputs, *last, hidden=8):
    return nn.Sequential(nn.Linear(inputs, hidden), nn.Tanh(), nn.Linear(hidden, outputs), *last)


def export(name, module, *examples, dynamo=False, fixed=False, inputs=None, outputs=None, axes=None, training=False):
    """`axes` has the batch's axis in each input, which is 0 by default."""
    path = FOLDER / f"{name}.onnx"
    axes = axes or [0] * len(examples)
    options = {}
    if dynamo and not fixed:
        shapes = tuple({axis: torch.export.Dim("batch")} for axis in axes)
        options["dynamic_shapes"] = (shapes,) if isinstance(module, Net) else shapes
    elif not fixed:
        inputs = inputs or [f"input{i}" for i in range(len(examples))]
        options["dynamic_axes"] = {input: {axis: "batch"} for input, axis in zip(inputs, axes)}
    if training:
        options["training"] = torch.onnx.TrainingMode.TRAINING
    torch.onnx.export(module.train(training), examples, path, dynamo=dynamo, input_names=inputs, output_names=outputs,
                      verbose=False, **options)
    model = onnx.load(path, load_external_data=False)
    for node in model.graph.node:
        del node.metadata_props[:]  # They hold this script's path.
    onnx.save(model, path)
    data = path.with_suffix(".onnx.data")
    if data.exists() and data.stat().st_size == 0:
        data.unlink()


def actor_critic(inputs, outputs, value=lambda v: v):
    return Net(lambda m, x: (m.actor(x), value(m.critic(x))), actor=mlp(inputs, outputs), critic=mlp(inputs, 1))


def with_biases(module, bias):
    for name, parameter in module.named_parameters():
        if name.endswith("bias"):
            nn.init.constant_(parameter, bias)
    return module


def for_four_numbers_and_two_choices():
    one, two = torch.randn(1, 4), torch.randn(2, 4)
    export("logits", mlp(4, 2), two)
    export("external", mlp(4, 2, hidden=32), two, dynamo=True)
    export("softmax", mlp(4, 2, nn.Softmax(-1)), two)
    export("renormalized", Net(lambda m, x: (p := m.net(x).exp()) / p.sum(-1, keepdim=True), net=mlp(4, 2)), two)
    export("argmax", Net(lambda m, x: m.net(x).softmax(-1).argmax(-1), net=mlp(4, 2)), two)
    export("value_first", Net(lambda m, x: (m.critic(x).squeeze(), m.actor(x)), actor=mlp(4, 2), critic=mlp(4, 1)), two)
    export("fixed", actor_critic(4, 2, torch.squeeze), one, fixed=True)
    for dynamo in (False, True):
        export(f"equal_biases_{'dynamo' if dynamo else 'legacy'}", with_biases(actor_critic(4, 2), 0.01), two, dynamo=dynamo)
    export("zero_biases", with_biases(actor_critic(4, 2), 0), two, dynamo=True)
    layers = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.BatchNorm1d(8), nn.Linear(8, 2))
    export("statistics", Net(lambda m, x: m.net((x - m.mean) / (m.var + 1e-8).sqrt()), net=layers, mean=torch.randn(4),
                             var=torch.rand(4) + 0.5), two)

    def recurrent(m, x, h, c):
        y, (h, c) = m.lstm(x.unsqueeze(0), (h, c))
        return m.actor(y.squeeze(0)), h, c

    for name, rows in (("lstm", 2), ("lstm_fixed", 1)):
        export(name, Net(recurrent, lstm=nn.LSTM(4, 3), actor=nn.Linear(3, 2)), torch.randn(rows, 4), torch.randn(1, rows, 3),
               torch.randn(1, rows, 3), inputs=["x", "h", "c"], outputs=["logits", "next_h", "next_c"], axes=[0, 1, 1],
               fixed=rows == 1)

    export("refused_constant", Net(lambda m, x: x[:, :2] * m.scale, scale=torch.rand(2)), two)
    export("refused_training", layers, two, training=True)
    export("refused_unbatched", mlp(4, 2), torch.randn(4), fixed=True)
    export("refused_mixing", Net(lambda m, x: m.net(x - x.mean(0)), net=mlp(4, 2)), one, fixed=True)


def for_three_numbers_and_a_torque():
    two = torch.randn(2, 3)
    export("mean", mlp(3, 1), two)

    def gaussian(m, x):
        mean = m.actor(x)
        return mean, m.log_std.expand_as(mean), m.critic(x), -mean.square().sum(-1) * m.unused

    export("gaussian", Net(gaussian, actor=mlp(3, 1), critic=mlp(3, 1), log_std=nn.Parameter(torch.full((1, 1), -1.0)),
                           unused=nn.Parameter(torch.rand(1))), two, outputs=["mu", "log_std", "value", "log_prob"])
    export("squashed", Net(lambda m, x: m.actor(x) * m.scale + m.center, actor=mlp(3, 1, nn.Tanh()), scale=torch.tensor([2.0]),
                           center=torch.tensor([0.0])), two)
    export("refused_unnamed", actor_critic(3, 1), two)
    export("refused_sample", Net(lambda m, x: (mean := m.net(x)) + torch.randn_like(mean), net=mlp(3, 1)), two)


def for_other_observations():
    def image(m, x):
        return m.head(m.conv(x / 255).relu().flatten(1))

    export("image", Net(image, conv=nn.Conv2d(3, 2, 3), head=nn.Linear(2 * 4 * 5, 2)), torch.rand(1, 3, 6, 7), dynamo=True, fixed=True)
    export("embedding", nn.Sequential(nn.Embedding(4, 8), nn.Linear(8, 2)), torch.tensor([0, 1]))

    def named(m, speed, cue, state):
        return m.net(torch.cat([cue.flatten(1).float() / 255, state, speed], 1))

    export("named", Net(named, net=mlp(25 + 4 + 1, 5 + 1)), torch.rand(2, 1), torch.zeros(2, 5, 5, dtype=torch.uint8),
           torch.rand(2, 4), inputs=["speed", "picture", "state"])


warnings.simplefilter("ignore")
torch.manual_seed(1)
shutil.rmtree(FOLDER, ignore_errors=True)
FOLDER.mkdir()
for_four_numbers_and_two_choices()
for_three_numbers_and_a_torque()
for_other_observations()
