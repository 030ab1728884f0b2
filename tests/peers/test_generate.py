"""Real language models' greedy tokens against ONNX Runtime's. It downloads from Hugging Face."""

import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
import torch
import transformers
from test_service import serving

NEW_TOKENS = 32


class WithCache(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask, positions, *past):
        pairs = tuple(zip(past[::2], past[1::2]))
        out = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=pairs)
        return out.logits, *(part for pair in out.past_key_values for part in pair)


def export(name, path):
    """Exports with Optimum's names, and gives an empty cache."""
    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    ids = torch.ones(2, 3, dtype=torch.int64)
    with torch.no_grad():
        layers = model(ids).past_key_values
    past = {
        f"past_key_values.{i}.{kind}": part
        for i, pair in enumerate(layers)
        for kind, part in zip(("key", "value"), pair)
    }
    inputs = {"input_ids": ids, "attention_mask": ids.repeat(1, 2), "position_ids": ids}
    present = [name.replace("past_key_values", "present") for name in past]
    axes = {name: {0: "batch", 1: name} for name in [*inputs, "logits"]}
    axes |= {name: {0: "batch", 2: name[:4]} for name in [*past, *present]}
    torch.onnx.export(
        WithCache(model).eval(),
        (*inputs.values(), *past.values()),
        path,
        input_names=[*inputs, *past],
        output_names=["logits", *present],
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )
    return {name: part[:1, :, :0].numpy() for name, part in past.items()}


def greedy(session, past, prompt):
    tokens, done = list(prompt), 0
    for _ in range(NEW_TOKENS):
        feeds = {
            "input_ids": np.array([tokens[done:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(done, len(tokens))[None],
        }
        logits, *present = session.run(None, feeds | past)
        past, done = dict(zip(past, present)), len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(prompt) :]


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_greedy_tokens(programs, tmp_path, name):
    path = tmp_path / "model.onnx"
    past = export(name, path)
    text = Path("/usr/share/common-licenses/Apache-2.0").read_text()
    ids = transformers.AutoTokenizer.from_pretrained(name).encode(text)
    prompts = [ids[100 * i :][: 1 + i * i] for i in range(16)]
    session = ort.InferenceSession(path)
    wanted = [greedy(session, past, prompt) for prompt in prompts]

    with serving(programs, path, "--deadline-ms", "60000") as (_, address):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def generate(prompt):
            body = json.dumps({"input_ids": prompt, "max_tokens": NEW_TOKENS}).encode()
            with opener.open(f"http://{address}/v2/models/model/generate", body) as answer:
                return json.load(answer)["output_ids"]

        assert list(map(generate, prompts)) == wanted
        with ThreadPoolExecutor(len(prompts)) as pool:
            assert list(pool.map(generate, prompts)) == wanted
