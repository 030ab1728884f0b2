"""python characters.py lstm|transformer [STEPS]: examples/characters.cpp in PyTorch.

The models, their first weights' distributions, the batches, their order and the optimizer are the
same. PyTorch takes as many threads as the process has CPUs.
"""

import ctypes
import os
import sys
import time
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

ALPHABET, LONGEST, BATCH = 128, 128, 32


def read_sentences(folder: Path) -> list[bytes]:
    distinct = set()
    for path in folder.iterdir():
        sentence = b""
        for word in path.read_bytes().split():
            if len(sentence) + len(word) >= LONGEST:
                distinct.add(sentence)
                sentence = b""
            sentence += b" " + word[: LONGEST - 1]
            if word.endswith(b".") and len(sentence) > 16:
                distinct.add(sentence)
                sentence = b""
    return sorted(sorted(distinct), key=len)


class Batch(NamedTuple):
    inputs: torch.Tensor
    targets: torch.Tensor
    characters: int


def make_batch(sentences: list[bytes], time_major: bool) -> Batch:
    rows = [torch.tensor(list(sentence)) % ALPHABET for sentence in sentences]
    inputs = nn.utils.rnn.pad_sequence([row[:-1] for row in rows], not time_major)
    targets = nn.utils.rnn.pad_sequence([row[1:] for row in rows], not time_major)
    return Batch(inputs, targets.flatten(), sum(len(row) - 1 for row in rows))


def dense(inputs: int, outputs: int, parts: int = 1) -> nn.Linear:
    """`parts` of troupe's `nn::Dense`, as one layer."""
    layer = nn.Linear(inputs, parts * outputs)
    limit = (6 / (inputs + outputs)) ** 0.5
    nn.init.uniform_(layer.weight, -limit, limit)
    nn.init.zeros_(layer.bias)
    return layer


class Lstm(nn.Module):
    """Its batches are padded and time-major, which lets PyTorch use oneDNN's fused LSTM without a
    transpose. Packed sequences take a slower path."""

    def __init__(self) -> None:
        super().__init__()
        self.characters = nn.Embedding(ALPHABET, 64)
        self.lstm = nn.LSTM(64, 256)
        nn.init.zeros_(self.lstm.bias_hh_l0).requires_grad_(False)
        self.head = dense(256, ALPHABET)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(self.characters(inputs))[0])


class Block(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.attention_norm = nn.RMSNorm(features, 1e-6)
        self.qkv = dense(features, features, parts=3)
        self.output = dense(features, features)
        self.dense_norm = nn.RMSNorm(features, 1e-6)
        self.up = dense(features, 4 * features)
        self.down = dense(4 * features, features)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.qkv(self.attention_norm(x)).unflatten(-1, (3, 4, -1)).unbind(2)
        heads = F.scaled_dot_product_attention(*(p.transpose(1, 2) for p in parts), is_causal=True)
        x = x + self.output(heads.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.dense_norm(x))))


class Transformer(nn.Module):
    def __init__(self, features: int = 128) -> None:
        super().__init__()
        self.characters = nn.Embedding(ALPHABET, features)
        nn.init.normal_(self.characters.weight, std=0.1)
        self.positions = nn.Parameter(0.1 * torch.randn(LONGEST, features))
        norm, head = nn.RMSNorm(features, 1e-6), dense(features, ALPHABET)
        self.layers = nn.Sequential(Block(features), Block(features), norm, head)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.layers(self.characters(inputs) + self.positions[: inputs.shape[1]])


def keep_freed_memory() -> None:
    """Otherwise glibc unmaps each large tensor, and every step pays for page faults."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 2**31 - 1)
    libc.mallopt(mmap_max, 0)


def main() -> None:
    name, steps = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 300
    keep_freed_memory()
    torch.manual_seed(1)
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.set_flush_denormal(True)
    sentences = read_sentences(Path("/usr/share/common-licenses"))
    training: list[Batch] = []
    held_out: list[Batch] = []
    for i in range(len(sentences) // BATCH):
        batch = make_batch(sentences[i * BATCH : (i + 1) * BATCH], time_major=name == "lstm")
        (held_out if i % 10 == 5 else training).append(batch)

    model = {"lstm": Lstm, "transformer": Transformer}[name]()
    adam = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 3e-3, fused=True)

    def loss_of(batch: Batch) -> torch.Tensor:
        return F.cross_entropy(model(batch.inputs).flatten(0, 1), batch.targets, ignore_index=0)

    @torch.no_grad()
    def held_out_loss() -> float:
        return sum(loss_of(batch).item() for batch in held_out) / len(held_out)

    first_loss = held_out_loss()
    # oneDNN prepares its kernels for each new shape. That time is left out, although troupe's
    # counts.
    for batch in {batch.inputs.shape: batch for batch in training}.values():
        loss_of(batch).backward()
    random, characters = 1, 0
    start = time.perf_counter()
    for _ in range(steps):
        random = random * 48271 % (2**31 - 1)  # C++'s minstd_rand.
        batch = training[random % len(training)]
        adam.zero_grad()
        loss_of(batch).backward()
        adam.step()
        characters += batch.characters
    rate = characters / (time.perf_counter() - start)
    print(
        f"held-out loss {first_loss:.3} to {held_out_loss():.3} in {steps} steps,",
        f"at {rate:.0f} characters a second",
    )


if __name__ == "__main__":
    main()
