"""TensorBoard reads the same from `troupe.SummaryWriter` as from PyTorch's writer."""

import inspect
import io
from dataclasses import astuple

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing import event_accumulator
from tensorboard.plugins.hparams import plugin_data_pb2
from torch.utils.tensorboard import SummaryWriter

import troupe

METHODS = """__init__ add_scalar add_scalars add_histogram add_histogram_raw add_image add_images
    add_text add_hparams flush close get_logdir""".split()


def log_everything(writer):
    random = torch.Generator().manual_seed(1)
    weights = torch.randn(40, 30, generator=random, requires_grad=True)
    numbers = [0.1, 3, np.float32(2), weights.sum(), weights[:1, 0], torch.tensor(1.5).bfloat16()]
    for step, number in enumerate(numbers):
        writer.add_scalar("scalar", number, torch.tensor(step), 100 + step)
    writer.add_scalar("no step", 1.0, walltime=1)
    writer.add_scalar("single", 0.1, 1, 1, new_style=True)
    writer.add_scalar("double", 0.1, 1, 1, new_style=True, double_precision=True)
    writer.add_scalars("a/b", {"train": 1, "test": weights.mean()}, 2, 1)
    for bins in ["tensorflow", "auto", "fd", 7, [-1, 0, 0.5, 9]]:
        for max_bins in [None, 2, 10, 300]:
            writer.add_histogram(f"{bins} {max_bins}", weights.T, 3, bins, 1, max_bins)
    writer.add_histogram("bfloat16", weights.bfloat16(), walltime=1)
    writer.add_histogram("constant", np.zeros(5, np.int32), walltime=1)
    writer.add_histogram_raw("raw", 0, 2, 3, 3, 5, [1, 2], [1, 2], 4, 1)
    batch = torch.rand(11, 3, 5, 6, generator=random) * 1.2 - 0.1
    writer.add_image("CHW", batch[0], 1, 1)
    writer.add_image("gray", batch[0, :1].bfloat16(), 1, 1)
    writer.add_image("HW", batch[0, 0] > 0.5, 1, 1, "HW")
    writer.add_image("RGBA", np.arange(120, dtype=np.uint8).reshape(5, 6, 4), 1, 1, "HWC")
    writer.add_images("NCHW", batch, 1, 1)
    writer.add_images("NHWC", batch[:3].permute(0, 2, 3, 1).double().numpy(), 1, 1, "NHWC")
    writer.add_text("text", "|é|b|\n|-|-|\n|**1**|2|", 5, 1)
    settings = {"layers": 2, "name": "adam", "rate": torch.tensor([0.5]), "unset": None}
    writer.add_hparams(settings, {"accuracy": 0.75}, {"name": ["adam", "sgd"]}, "row", 6)


def read(folder):
    """What TensorBoard has, by run and tag, with images and hyper-parameters decoded."""
    found = {}
    for path in {file.parent for file in folder.rglob("*tfevents*")}:
        sizes = event_accumulator.STORE_EVERYTHING_SIZE_GUIDANCE
        run = event_accumulator.EventAccumulator(str(path), sizes).Reload()
        name, tags = str(path.relative_to(folder)), run.Tags()
        for tag in tags["scalars"]:  # `add_hparams` takes no walltime.
            found[name, tag] = [
                (name == "row" or e.wall_time, e.step, e.value) for e in run.Scalars(tag)
            ]
        for tag in tags["histograms"]:
            (event,) = run.Histograms(tag)
            *totals, limits, counts = astuple(event.histogram_value)
            found[name, tag] = (
                event.wall_time,
                event.step,
                np.float32(totals).tolist(),
                limits,
                counts,
            )
        for tag in tags["images"]:
            (event,) = run.Images(tag)
            pixels = np.asarray(Image.open(io.BytesIO(event.encoded_image_string))).tolist()
            found[name, tag] = (event.wall_time, event.step, event.width, event.height, pixels)
        for tag in tags["tensors"]:
            (event,) = run.Tensors(tag)
            event.tensor_proto.ClearField("tensor_shape")  # Text is of shape [] or [1].
            plugin = run.SummaryMetadata(tag).plugin_data.plugin_name
            found[name, tag] = (event.wall_time, event.step, event.tensor_proto, plugin)
        if name == "row":
            for tag, content in run.PluginTagToContent("hparams").items():
                found[name, tag] = plugin_data_pb2.HParamsPluginData.FromString(content)
    return found


def test_tensorboard_reads_the_same_from_both(tmp_path):
    for name, open_writer in {"torch": SummaryWriter, "troupe": troupe.SummaryWriter}.items():
        with open_writer(tmp_path / name) as writer:
            log_everything(writer)
    expected, found = read(tmp_path / "torch"), read(tmp_path / "troupe")
    assert found.keys() == expected.keys() and len(found) == 40
    # PyTorch rounds bfloat16 to float16, which changes the least of these weights.
    ours, theirs = found.pop((".", "bfloat16")), expected.pop((".", "bfloat16"))
    assert ours[2] == pytest.approx(theirs[2], rel=1e-4)
    for key in expected:
        assert found[key] == expected[key], key


@pytest.mark.parametrize("method", METHODS)
def test_the_arguments_and_their_defaults_are_the_same(method):
    def arguments(writer):
        parameters = inspect.signature(getattr(writer, method)).parameters.values()
        return [(p.name, p.default) for p in parameters if p.kind != p.KEYWORD_ONLY]

    assert arguments(troupe.SummaryWriter) == arguments(SummaryWriter)
