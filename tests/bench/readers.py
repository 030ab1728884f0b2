"""How the time and memory of reading each format grow: python readers.py PATH/TO/troupe [FORMAT...]

For each format it writes a file of about 10 MB and one of ten times that, runs `troupe inspect` on
them three times, and prints the least CPU time and peak memory. It needs NumPy and GNU time.
"""

import gzip
import io
import json
import os
import pathlib
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable

import numpy as np

sys.path.append(str(pathlib.Path(__file__).parent.parent / "data"))
from wire import field, record

ROWS = 100_000


def features(scale: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=(ROWS * scale, 25)).astype("f4")


def labels(scale: int) -> np.ndarray:
    return (np.arange(ROWS * scale) % 10).astype("u1")


def table(scale: int, columns: int = 14) -> str:
    rows = np.random.default_rng(0).normal(size=(20, columns))
    lines = [",".join(f"{x:.4f}" for x in row) + f",c{i % 5}\n" for i, row in enumerate(rows)]
    header = ",".join(f"x{i}" for i in range(columns)) + ",label\n"
    return header + "".join(lines) * (ROWS * scale // 20)


def wide_table(scale: int) -> bytes:
    columns = 60_000 * scale
    header = ",".join(f"x{i}" for i in range(columns)) + ",label\n"
    return (header + "".join("0.12345," * columns + f"c{i % 2}\n" for i in range(20))).encode()


def saved(save: Callable[..., None], *arrays: np.ndarray, **named: np.ndarray) -> bytes:
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def matrix(scale: int) -> np.ndarray:
    return np.column_stack([features(scale), labels(scale)])


def idx(scale: int) -> bytes:
    rows = matrix(scale)
    return struct.pack(">4B2I", 0, 0, 0x0D, 2, *rows.shape) + rows.astype(">f4").tobytes()


def examples(scale: int) -> bytes:
    def example(label: int) -> bytes:
        x = field(1, field(1, b"x") + field(2, field(2, field(1, bytes(60)))))
        y = field(1, field(1, b"label") + field(2, field(3, field(1, label))))
        return record(field(1, x + y))

    return b"".join(example(i) for i in range(10)) * (ROWS * scale // 10)


def events(scale: int) -> bytes:
    value = field(1, field(1, b"loss") + b"\x15" + struct.pack("<f", 0.5))
    return b"".join(record(field(2, i) + field(5, value)) for i in range(100)) * (3000 * scale)


def safetensors(scale: int) -> bytes:
    count = 10_000 * scale
    entry = {"dtype": "F32", "shape": [250]}
    places = {f"w{i}": entry | {"data_offsets": [1000 * i, 1000 * (i + 1)]} for i in range(count)}
    header = json.dumps(places).encode()
    return struct.pack("<Q", len(header)) + header + bytes(1000 * count)


def onnx(scale: int) -> bytes:
    def port(name: bytes) -> bytes:
        shape = field(2, field(1, field(1, 250)))
        return field(1, name) + field(2, field(1, field(1, 1) + shape))

    count = 10_000 * scale
    parts = [field(11, port(b"v0")), field(12, port(b"v%d" % count))]
    for i in range(count):
        inputs = field(1, b"v%d" % i) + field(1, b"w%d" % i)
        parts.append(field(1, inputs + field(2, b"v%d" % (i + 1)) + field(4, b"Add")))
        weight = field(1, 250) + field(2, 1) + field(8, b"w%d" % i) + field(9, bytes(1000))
        parts.append(field(5, weight))
    return field(1, 8) + field(7, b"".join(parts)) + field(8, field(2, 17))


# Each has a way to make it, and whether to read it as a data set.
FORMATS: dict[str, tuple[Callable[[int], bytes], bool]] = {
    "csv": (lambda n: table(n).encode(), True),
    "csv-utf16": (lambda n: table(n).replace(",", ";").replace(".", ",").encode("utf-16"), True),
    "csv-gzip": (lambda n: gzip.compress(table(n).encode(), 1), True),
    "csv-wide": (wide_table, True),
    "npy": (lambda n: saved(np.save, matrix(n)), True),
    "npy-fortran": (lambda n: saved(np.save, np.asfortranarray(matrix(n))), True),
    "npy-whole": (lambda n: saved(np.save, matrix(n)), False),
    "npz": (lambda n: saved(np.savez_compressed, x=features(n), y=labels(n)), True),
    "npz-whole": (lambda n: saved(np.savez_compressed, x=features(n), y=labels(n)), False),
    "idx": (idx, True),
    "tfrecord": (examples, True),
    "tfevents": (events, False),
    "safetensors": (safetensors, False),
    "onnx": (onnx, False),
}


def cost(command: list[str]) -> tuple[float, float]:
    """CPU seconds and peak MB. GNU time forks, so that the memory of this program is not counted."""
    timed = ["/usr/bin/time", "-f", "%U %S %M", *command]
    done = subprocess.run(timed, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    user, system, kilobytes = done.stderr.split()[-3:]
    return float(user) + float(system), int(kilobytes) / 1000


def main() -> None:
    print("| Format | File, MB | CPU, s | Peak memory, MB |\n|---|---|---|---|")
    for name in sys.argv[2:] or FORMATS:
        make, is_dataset = FORMATS[name]
        columns = []
        for scale in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                stem = "events.out.tfevents.1" if name == "tfevents" else "file"
                path = pathlib.Path(folder, stem)
                size = path.write_bytes(make(scale)) / 1e6
                command = [sys.argv[1], "inspect", os.fspath(path)] + ["--dataset"] * is_dataset
                command += ["--encoding", "UTF-16"] * (name == "csv-utf16")
                seconds, peaks = zip(*(cost(command) for _ in range(3)), strict=True)
            columns.append((f"{size:.3g}", f"{min(seconds):.2f}", f"{min(peaks):.0f}"))
        print(f"| {name} | " + " | ".join(" → ".join(pair) for pair in zip(*columns, strict=True)) + " |")


if __name__ == "__main__":
    main()
