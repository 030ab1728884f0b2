"""The Python package beside PyTorch and ONNX Runtime, and its examples on real models.

It downloads from Hugging Face. TROUPE_CHAT_MODEL names a folder to use in place of SmolLM2's.
"""

import json
import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples" / "python"
# The examples need a newer `tokenizers` than this environment's `transformers` allows.
PATHS = [
    ROOT / "build" / "peer-tools" / "examples",
    ROOT / "build" / "python",
    ROOT / "tests" / "actors" / "frontends" / "python",
    EXAMPLES,
]
ENVIRONMENT = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, PATHS))}

TOGETHER = """
import numpy as np
from concurrent.futures import ThreadPoolExecutor
from small_models import DATA, unary

path = DATA / "onnx/mlp/model.onnx"
predictor, session = troupe.Predictor(path), onnxruntime.InferenceSession(path)

def compare(seed):
    x = torch.randn(64, 64, requires_grad=True)
    x = (x @ x)[:, :20]
    ours = torch.from_numpy(predictor.run({"x": x})["probabilities"])
    (theirs,) = session.run(None, {"x": x.detach().numpy()})
    torch.testing.assert_close(ours.mul_(2), torch.from_numpy(theirs) * 2, rtol=1e-3, atol=1e-4)

with ThreadPoolExecutor(4) as pool:
    list(pool.map(compare, range(200)))

def echo(value, dtype):
    return torch.from_numpy(troupe.Predictor(unary(dtype=dtype)).run({"x": value})["y"])

for name in "bfloat16 float16 float32 float64 int8 int16 int32 int64 uint8 bool".split():
    x = torch.arange(6).reshape(2, 3).to(getattr(torch, name))
    for view in (x, x.T, x[1, 1], x[:0], x[0].expand(4, 3)):
        assert torch.equal(echo(view, name), view.float() if name == "bfloat16" else view)
assert echo(torch.tensor([2j]).conj().imag, "float32") == -2
for refused in (torch.eye(2).to_sparse(), torch.empty(2, device="meta"), torch.ones(2).double()):
    try:
        echo(refused, "float32")
        raise SystemExit(f"it took {refused}")
    except (TypeError, ValueError) as error:
        assert 'the input "x"' in str(error)
assert np.float32(1e-40) * np.float32(2) > 0  # troupe flushes denormals only while it computes.
"""


@pytest.mark.parametrize("order", ["troupe, torch, onnxruntime", "onnxruntime, torch, troupe"])
def test_works_beside_pytorch_and_onnx_runtime(order):
    source = f"import {order}{TOGETHER}"
    subprocess.run([sys.executable, "-c", source], env=ENVIRONMENT, check=True, timeout=200)


def test_the_chat_answers_and_remembers():
    model = os.environ.get("TROUPE_CHAT_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
    questions = ["What is the capital of France?", "x " * 3000, "And of Italy?"]
    command = [sys.executable, EXAMPLES / "chat.py", model, "--temperature=0", "--max-tokens=40"]
    chat = subprocess.check_output(
        command, input="\n".join(questions), env=ENVIRONMENT, text=True, timeout=900
    )
    _, first, refusal, second, _ = chat.split("> ")
    assert "Paris" in first and "fit" in refusal and "Rome" in second


def test_the_chat_prints_whole_characters():
    source = """
import sys, chat
tokenizer, text = chat.Tokenizer.from_file(sys.argv[1]), "Grüße, 你好 🦜!"
tokens = tokenizer.encode(text).ids
assert chr(0xFFFD) in "".join(tokenizer.decode([token]) for token in tokens)
assert "".join(chat.decode(tokenizer, tokens)) == text
"""
    file = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
    subprocess.run([sys.executable, "-B", "-c", source, file], env=ENVIRONMENT, check=True)


def test_the_embeddings_are_onnx_runtimes():
    name = "Xenova/all-MiniLM-L6-v2"
    session = ort.InferenceSession(hf_hub_download(name, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.no_padding()

    def expected(text):
        ids = np.array([tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": 1 + 0 * ids, "token_type_ids": 0 * ids}
        mean = session.run(None, inputs)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)

    def post(body):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(url, json.dumps(body).encode(), timeout=60) as response:
            return json.load(response)["embeddings"]

    command = [sys.executable, EXAMPLES / "embeddings.py", "--port=0"]
    # A shell starts a background job with Ctrl-C ignored.
    command = ["env", "--default-signal=INT", *command]
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[1]
            assert url.startswith("http://127.0.0.1:")
            texts = [[f"{i} cats" + " and a dog" * (i % 9), "", "Grüße 🦜"] for i in range(32)]
            with ThreadPoolExecutor(16) as pool:
                answers = list(pool.map(lambda some: post({"texts": some}), texts))
            for some, answer in zip(texts, answers):
                np.testing.assert_allclose(answer, [expected(text) for text in some], atol=1e-5)
            for body in ({}, [], {"texts": "one"}, {"texts": [1]}, {"texts": ["\ud800"]}):
                with pytest.raises(urllib.error.HTTPError, match="400"):
                    post(body)
            server.send_signal(signal.SIGINT)
            assert server.wait(timeout=30) == 0
        finally:
            server.kill()
