#!/usr/bin/env python3
"""Checks that includes only point down: .ci/layers.py [ROOT]

Each folder may include itself and the folders listed after it, so there can be no circle.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the top. Beside each folder are the headers in actors/include/troupe that belong to it. A
# name that ends in a slash stands for all the headers in that folder.
ORDER: list[tuple[str, str]] = [
    ("actors/frontends/cli", ""),
    ("actors/frontends/server", ""),
    ("actors/frontends/python/native", ""),
    ("actors/testkit", "testkit testkit/"),
    ("actors/jobs", "troupe rl"),  # The headers that include all the others.
    ("actors/jobs/rl/algorithms", ""),
    ("actors/jobs/rl", "rl/"),
    ("actors/jobs/training", "training"),
    ("actors/jobs/serving", "batcher generator predictor"),
    ("actors/runtime", "caf cluster memory_budget runtime trace"),
    ("actors/services/checkpoints", "checkpoint_directory log_directory"),
    ("actors/services/summary", "log_directory_lock summary_writer"),
    ("actors/services/queues", "pipeline queue"),
    ("actors/services/session", "session"),
    ("actors/services/variables", "variable_store"),
    ("actors/services/arrays", "array memory_scope"),
    ("actors/services/executor", ""),
    ("actors/services/device", ""),
    ("actors/services/common", ""),
    ("actors/net/mpi", ""),
    ("actors/net", "reduce_op"),
    (
        "actors/core/supervision",
        "blocking_pool mailbox parent snapshot supervisor tree_event worker",
    ),
    ("actors/core/actor", ""),
    ("actors/core/scheduler", "async callback detail/ request"),
    ("io", ""),
    ("engine", ""),
    ("kernels", ""),
]
FOLDERS = [folder for folder, _ in ORDER]
LAYERS = ["actors", "io", "engine", "kernels"]
PUBLIC = "actors/include/troupe/"

# Users give `WorkerOptions::outputs` as queues. The header turns them into a callback, so no source
# file of the core uses a queue.
ALLOWED = {(PUBLIC + "supervisor.hpp", PUBLIC + "queue.hpp")}


def folder_of(path: str) -> str | None:
    """The entry of ORDER that the file at `path` belongs to."""
    if path.startswith(PUBLIC):
        name = path.removeprefix(PUBLIC).removesuffix(".hpp")
        key = name.partition("/")[0] + "/" if "/" in name else name
        return next((folder for folder, headers in ORDER if key in headers.split()), None)
    layer = path.partition("/")[0]
    folder = path.rpartition("/")[0] if layer == "actors" else layer
    return folder if folder in FOLDERS else None


def resolve(root: Path, name: str) -> str | None:
    """The path of the header that `#include` names, if that is in one of the layers."""
    if name.partition("/")[0] in LAYERS:
        return name
    candidates = (f"{layer}/include/{name}" for layer in LAYERS)
    return next((path for path in candidates if (root / path).is_file()), None)


def problems_in(root: Path, path: str) -> Iterator[str]:
    own = folder_of(path)
    if own is None:
        yield f"{path}: it has no place in the ORDER of .ci/layers.py"
        return
    for number, line in enumerate((root / path).read_text().splitlines(), start=1):
        include = re.match(r'\s*#\s*include\s*[<"]([^>"]+)', line)
        if not include:
            continue
        if ".." in include[1].split("/"):
            yield f"{path}:{number}: name {include[1]} by its path from the top"
        target = resolve(root, include[1])
        if target is None or (path, target) in ALLOWED:
            continue
        other = folder_of(target)
        if other is not None and FOLDERS.index(other) < FOLDERS.index(own):
            yield f"{path}:{number}: {own} includes {include[1]}, of {other}, which is above it"


def main() -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parent.parent
    problems = [
        problem
        for layer in LAYERS
        for file in sorted((root / layer).rglob("*"))
        if file.suffix in {".cpp", ".hpp", ".cu"}
        for problem in problems_in(root, file.relative_to(root).as_posix())
    ]
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
