#!/usr/bin/env python3
"""Times `add_scalar` against PyTorch's writer, and `import troupe` against ONNX Runtime's import.

It needs troupe, torch, tensorboard and onnxruntime, and prints a line of JSON for each figure.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy
import torch
import torch.utils.tensorboard

import troupe


def scalar_seconds(open_writer: Callable[[str], Any], value: Any, events: int = 20_000) -> float:
    """The time for each event, from opening the writer through to closing it."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        writer = open_writer(folder)
        for step in range(events):
            writer.add_scalar("loss", value, step)
        writer.close()
        return (time.perf_counter() - start) / events


def import_seconds(statement: str) -> float:
    script = (
        f"import numpy, time; now = time.perf_counter; t = now(); {statement}; print(now() - t)"
    )
    return float(subprocess.check_output([sys.executable, "-c", script]))


def compare(
    workload: str, ours: Callable[[], float], peer: Callable[[], float], rounds: int
) -> None:
    """Takes turns, and prints the medians of all rounds but the first."""
    pairs = [(ours(), peer()) for _ in range(1 + rounds)][1:]
    mine, theirs = (1e6 * statistics.median(times) for times in zip(*pairs, strict=True))
    figures = {"troupe_us": mine, "peer_us": theirs, "times_as_fast": theirs / mine}
    print(json.dumps({"workload": workload} | {name: round(x, 2) for name, x in figures.items()}))


def main() -> None:
    peer = partial(import_seconds, "import onnxruntime")
    # The second statement also loads the library, which the first leaves for the first use.
    for statement in ("import troupe", "from troupe import Predictor"):
        compare(statement, partial(import_seconds, statement), peer, 15)
    for name, value in {"float": 0.5, "numpy": numpy.float32(0.5), "torch": torch.ones(())}.items():
        ours = partial(scalar_seconds, troupe.SummaryWriter, value)
        peer = partial(scalar_seconds, torch.utils.tensorboard.SummaryWriter, value)
        compare(f"add_scalar {name}", ours, peer, 5)


if __name__ == "__main__":
    main()
