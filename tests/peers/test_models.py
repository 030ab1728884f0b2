"""Real models, and troupe's own exports, against ONNX Runtime. It downloads from Hugging Face."""

import gzip
import json
import subprocess

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import timm
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from torch import nn

random = np.random.default_rng(0)


def troupe(programs, *arguments):
    done = subprocess.run(
        [programs / "troupe", *arguments, "--json"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def compare(programs, tmp_path):
    def compare(model, inputs, tolerance=1e-4):
        """The absolute tolerance is a share of an output's largest element."""
        np.savez(tmp_path / "in.npz", **inputs)
        ours = troupe(
            programs, "run", model, "--input", tmp_path / "in.npz", "--output-dir", tmp_path
        )
        session = ort.InferenceSession(model)
        theirs = session.run(None, inputs)
        for output, wanted in zip(session.get_outputs(), theirs):
            got = np.load(ours["outputs"][output.name]["file"])
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), output.name
            scale = np.abs(wanted.astype(np.float64)).max(initial=0)
            np.testing.assert_allclose(got, wanted, 1e-3, tolerance * scale, err_msg=output.name)
        return theirs

    return compare


@pytest.fixture
def export(tmp_path):
    def export(module, example, axes, opset=17):
        """Opsets from 18 on come from PyTorch's newer exporter, with external data."""
        path = tmp_path / "model.onnx"
        arguments = tuple(torch.from_numpy(x) for x in example.values())
        torch.onnx.export(
            module.eval(),
            arguments,
            path,
            input_names=list(example),
            opset_version=opset,
            dynamo=opset >= 18,
            dynamic_axes={name: axes for name in example} if axes else None,
        )
        return path

    return export


def images(count, size=224):
    return {"x": random.standard_normal((count, 3, size, size), np.float32)}


def tokens(count, length):
    mask = np.arange(length) < random.integers(length // 2, length + 1, (count, 1))
    return {
        "input_ids": random.integers(5, 2000, (count, length)),
        "attention_mask": mask.astype(np.int64),
    }


class Calling(nn.Module):
    def __init__(self, inner, call):
        super().__init__()
        self.inner, self.call = inner, call

    def forward(self, *inputs):
        return self.call(self.inner, *inputs)


def warmed(module, size):
    """Random weights give outputs of nearly zero until batch norms have seen some data."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        module.train()(torch.from_numpy(images(8, size)["x"]))
    return module


@pytest.mark.parametrize("shape", [(1, 128), (3, 17)])
def test_minilm(compare, shape):
    inputs = tokens(*shape)
    inputs["token_type_ids"] = np.zeros(shape, np.int64)
    compare(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), inputs)


@pytest.mark.parametrize("opset", [9, 13, 17, 21])
def test_resnet18(compare, export, opset):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    axes = {0: "batch", 2: "height", 3: "width"} if opset < 18 else None
    compare(export(model, images(1), axes, opset), images(3, 161) if axes else images(1))


@pytest.mark.parametrize(
    "name",
    [
        "alexnet",
        "convnext_tiny",
        "densenet121",
        "efficientnet_b0",
        "mobilenet_v2",
        "mobilenet_v3_small",
        "regnet_y_400mf",
        "shufflenet_v2_x0_5",
        "squeezenet1_1",
        "swin_t",
    ],
)
def test_classifiers(compare, export, name):
    torch.manual_seed(0)
    model = warmed(torchvision.models.get_model(name), 128)
    compare(export(model, images(2, 224), {0: "batch"}), images(3, 224), 1e-3)


@pytest.mark.parametrize("name", ["deeplabv3_mobilenet_v3_large", "lraspp_mobilenet_v3_large"])
def test_segmentation(compare, export, name):
    torch.manual_seed(0)
    model = warmed(torchvision.models.get_model(name, weights_backbone=None), 96)
    compare(
        export(model, images(1, 96), {0: "batch", 2: "height", 3: "width"}), images(2, 131), 1e-3
    )


def test_detector(compare, export):
    torch.manual_seed(0)
    model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(
        weights_backbone=None, num_classes=3, detections_per_img=10
    )
    warmed(model.backbone, 160)
    compare(export(model, images(1, 320), None), images(1, 320), 1e-3)


@pytest.mark.parametrize(
    "name, opset",
    [
        ("distilbert/distilgpt2", 17),
        ("distilbert/distilbert-base-uncased", 14),
        ("sentence-transformers/all-mpnet-base-v2", 13),
    ],
)
def test_text(compare, export, name, opset):
    model = transformers.AutoModel.from_pretrained(name, attn_implementation="eager")
    module = Calling(model, lambda inner, ids, mask: inner(ids, attention_mask=mask)[0])
    compare(export(module, tokens(2, 8), {0: "batch", 1: "length"}, opset), tokens(3, 21))


def test_t5(compare, export):
    model = transformers.AutoModel.from_pretrained("google-t5/t5-small")
    module = Calling(
        model, lambda inner, ids, mask: inner(ids, mask, ids[:, :5], use_cache=False)[0]
    )
    compare(export(module, tokens(2, 8), {0: "batch", 1: "length"}), tokens(1, 30))


@pytest.mark.parametrize("opset", [17, 20])
def test_llama(compare, export, opset):
    torch.manual_seed(0)
    model = transformers.LlamaModel(transformers.LlamaConfig(2000, 64, 96, 2, 4, 2))
    module = Calling(model, lambda inner, ids, mask: inner(ids, mask, use_cache=False)[0])
    axes = {0: "batch", 1: "length"} if opset < 18 else None
    compare(export(module, tokens(2, 8), axes, opset), tokens(3, 19) if axes else tokens(2, 8))


def test_vision_transformer(compare, export):
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    compare(
        export(Calling(model, lambda inner, x: inner(x)[0]), images(1), {0: "batch"}), images(2)
    )


def test_whisper_encoder(compare, export):
    model = transformers.AutoModel.from_pretrained("openai/whisper-tiny").encoder
    sound = {"x": random.standard_normal((1, 80, 3000), np.float32)}
    compare(export(Calling(model, lambda inner, x: inner(x)[0]), sound, {0: "batch"}), sound, 1e-3)


@pytest.mark.parametrize("layer", [nn.RNN, nn.GRU, nn.LSTM])
def test_recurrent(compare, export, layer):
    module = Calling(
        layer(16, 32, 2, batch_first=True, bidirectional=True), lambda inner, x: inner(x)[0]
    )
    path = export(module, {"x": np.zeros((1, 4, 16), np.float32)}, {0: "batch", 1: "length"})
    compare(path, {"x": random.standard_normal((3, 200, 16), np.float32)})


@pytest.mark.parametrize("model", ["mlp", "cnn"])
def test_trained_classifier(compare, programs, tmp_path, model):
    def test_set(name, header):
        with gzip.open(f"/usr/share/datasets/fashion-mnist/t10k-{name}-ubyte.gz") as file:
            return np.frombuffer(file.read(), np.uint8, offset=header)

    result = troupe(programs, "train", "--model", model, "--epochs", "1", "--logdir", tmp_path)
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    (logits,) = compare(
        tmp_path / "model.onnx", {"features": test_set("images-idx3", 16).reshape(-1, 28, 28)}
    )
    assert np.mean(logits.argmax(1) == test_set("labels-idx1", 8)) == pytest.approx(
        result["accuracy"], abs=2e-4
    )


@pytest.mark.parametrize("environment, size", [("CartPole-v1", 4), ("Pendulum-v1", 3)])
def test_trained_policy(compare, programs, tmp_path, environment, size):
    troupe(
        programs,
        "rl",
        "--env",
        environment,
        "--normalize",
        "yes",
        "--steps",
        "20000",
        "--logdir",
        tmp_path,
    )
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    compare(
        tmp_path / "model.onnx", {"observations": random.standard_normal((50, size), np.float32)}
    )
