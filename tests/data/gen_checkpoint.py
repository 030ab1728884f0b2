"""Checkpoints written from docs/files.md with the safetensors package, without troupe."""

import numpy as np
from safetensors.numpy import save

from common import HERE

TYPES = {"float32": "f32", "float64": "f64", "int32": "i32", "int64": "i64", "uint8": "u8", "bool": "bool"}
TENSORS = {
    "dense/weights": np.array([[1, -2], [0.5, 4]], np.float32),
    "double": np.array(0.1),
    "adam/steps": np.array(1 << 40),
    "empty": np.zeros((0, 3), np.int32),
    "bytes": np.array([0, 255, 7], np.uint8),
    "損失": np.array([True, False]),
}


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return f"{crc ^ 0xFFFFFFFF:08x}"


for version in (1, 99):
    metadata = {"seed": "7", "note": 'a "quoted"\nline', "troupe.format": str(version), "troupe.step": "42"}
    metadata |= {f"troupe.crc32c.{name}": crc32c(value.tobytes()) for name, value in TENSORS.items()}
    types = {name: f"{TYPES[value.dtype.name]}{list(value.shape)}" for name, value in TENSORS.items()}
    texts = [text.encode() for table in (metadata, types) for entry in sorted(table.items()) for text in entry]
    metadata["troupe.crc32c"] = crc32c(b"".join(b"%d:%s" % (len(text), text) for text in texts))
    (HERE / f"checkpoint-v{version}.safetensors").write_bytes(save(TENSORS, metadata))
