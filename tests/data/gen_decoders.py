#!/usr/bin/env python3
"""Exports tiny language models with random weights, and records ONNX Runtime's greedy tokens."""

import json
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import tokenizers
import torch
import transformers
from optimum.exporters.onnx import main_export

VOCABULARY, POSITIONS, NEW_TOKENS = 64, 160, 12
SHARED = {"vocab_size": VOCABULARY, "initializer_range": 0.4, "tie_word_embeddings": False}
SHARED |= {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
LLAMA = SHARED | {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
LLAMA |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
LLAMA |= {"max_position_embeddings": POSITIONS}

# Each model's configuration, and the precision for the model builder, or None for Optimum.
MODELS = {
    "gpt2": (
        transformers.GPT2Config(n_positions=POSITIONS, n_embd=16, n_layer=2, n_head=2, **SHARED),
        None,
    ),
    "mistral": (transformers.MistralConfig(sliding_window=20, **LLAMA), None),
    "gemma": (transformers.GemmaConfig(**LLAMA | {"num_hidden_layers": 1}), None),
    "bloom": (transformers.BloomConfig(hidden_size=16, n_layer=1, n_head=2, **SHARED), None),
    "built-mistral": (transformers.MistralConfig(sliding_window=20, **LLAMA), "fp32"),
    "built-llama-q4": (transformers.LlamaConfig(**LLAMA), "int4"),
    "built-llama-f16": (transformers.LlamaConfig(**LLAMA), "fp16"),
    "built-phi3-long": (
        transformers.Phi3Config(
            original_max_position_embeddings=48,
            rope_scaling={"type": "longrope", "short_factor": [1] * 8, "long_factor": [4] * 8},
            **LLAMA | {"num_hidden_layers": 1},
        ),
        "fp32",
    ),
    "built-gemma2": (
        transformers.Gemma2Config(sliding_window=20, attn_logit_softcapping=2.0, **LLAMA),
        "fp32",
    ),
}


def export(config: transformers.PretrainedConfig, precision: str | None, folder: Path) -> Path:
    source, out = folder / "source", folder / "out"
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(source)
    if precision is None:
        task = "text-generation-with-past"
        main_export(str(source), out, task, library_name="transformers", do_validation=False)
        return out
    words = tokenizers.models.WordLevel({str(i): i for i in range(VOCABULARY)}, "0")
    tokenizer = tokenizers.Tokenizer(words)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(source)
    command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", precision]
    command += ["-e", "cuda" if precision == "fp16" else "cpu"]
    command += ["-i", str(source), "-o", str(out), "-c", str(folder / "cache")]
    subprocess.run([*command, "--extra_options", "hf_token=false"], check=True)
    return out


def shorten(model: onnx.ModelProto) -> None:
    """Drops the names and notes that take up most of such a small model's file."""
    graph = model.graph
    names = {value.name: value.name for value in [*graph.input, *graph.output]} | {"": ""}

    def short(name: str) -> str:
        return names.setdefault(name, f"{len(names):x}")

    del graph.value_info[:]
    for weight in graph.initializer:
        weight.name = short(weight.name)
    for node in graph.node:
        node.name = ""
        node.input[:], node.output[:] = map(short, list(node.input)), map(short, list(node.output))


def greedy(path: Path, prompt: list[int]) -> list[int]:
    session = onnxruntime.InferenceSession(path)
    inputs = {value.name: value for value in session.get_inputs()}
    past = {
        name: np.zeros(
            [1, value.shape[1], 0, value.shape[3]], np.float16 if "16" in value.type else np.float32
        )
        for name, value in inputs.items()
        if name.startswith("past")
    }
    outputs = ["logits", *(name.replace("past_key_values", "present") for name in past)]
    tokens, done = list(prompt), 0
    for _ in range(NEW_TOKENS):
        feeds = {
            "input_ids": np.array([tokens[done:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(done, len(tokens))[None],
        }
        logits, *present = session.run(outputs, {k: (feeds | past)[k] for k in inputs})
        past, done = dict(zip(past, present, strict=True)), len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(prompt) :]


# Exports are too long for the fuzzer, which starts from these instead.
SMALL = """
<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>
small (int64[b, n] input_ids, int64[b, t] attention_mask, float[b, 1, p, 2] past_k,
       float[b, 1, p, 2] past_v)
  => (float[b, n, 2] logits, float[b, 1, t, 2] present_k, float[b, 1, t, 2] present_v)
<float[3, 2] table = {1, 2, -1, 0, 3, -2}, float[4, 1] angles = {0, 0.5, 1, -1},
 int64[1] one = {1}, int64[2] axes = {1, 2}> {
  x = Gather(table, input_ids)
  %s
}
"""
SMALL_LAYERS = {
    "attention": """
  seen = Cast<to = 9>(attention_mask)
  mask = Unsqueeze(seen, axes)
  logits, present_k, present_v = Attention<is_causal = 1, q_num_heads = 1, kv_num_heads = 1>(
    x, x, x, mask, past_k, past_v)""",
    "grouped": """
  count = ReduceSum<keepdims = 0>(attention_mask, one)
  last = Sub(count, one)
  lasts = Cast<to = 6>(last)
  width = Shape<start = 1>(attention_mask)
  total = Cast<to = 6>(width)
  logits, present_k, present_v = com.microsoft.GroupQueryAttention
    <num_heads = 1, kv_num_heads = 1, do_rotary = 1, local_window_size = 2>(
    x, x, x, past_k, past_v, lasts, total, angles, angles)""",
}


def main() -> None:
    Path("decoders/small").mkdir(parents=True, exist_ok=True)
    for name, layer in SMALL_LAYERS.items():
        onnx.save(onnx.parser.parse_model(SMALL % layer), f"decoders/small/{name}.onnx")
    random = np.random.default_rng(0)
    prompts = [random.integers(3, VOCABULARY, n).tolist() for n in (1, 5, 30, 60, 140)]
    tools = ("transformers", "optimum", "onnxruntime-genai", "onnxruntime")
    record = {"versions": {name: version(name) for name in tools}, "prompts": prompts, "tokens": {}}
    for name, (config, precision) in MODELS.items():
        target = Path("decoders", name)
        target.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            out = export(config, precision, Path(folder))
            model = onnx.load(out / "model.onnx")
            shorten(model)
            onnx.save(model, target / "model.onnx")
            for settings in ("config.json", "genai_config.json"):
                if name in ("gpt2", "built-llama-q4") and (out / settings).exists():
                    (target / settings).write_text((out / settings).read_text())
        record["tokens"][name] = [greedy(target / "model.onnx", prompt) for prompt in prompts]
    Path("decoders/greedy.json").write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    main()
