"""Writes datasets/: the same twelve rows, in each way that NumPy and others save them."""

import gzip
import pathlib
import struct

import numpy as np
from wire import field, record

folder = pathlib.Path("datasets")
folder.mkdir(exist_ok=True)
x = np.round(np.random.default_rng(0).normal(size=(12, 3)) * [1, 40, 3000], 2)
y = np.arange(12) % 3
names = np.array(["cat", "dög", "émú"])[y]

table = np.column_stack([x, y])
np.savetxt(folder / "table.csv", table, "%.10g", ",", header="a,b,c,label", comments="")
np.savetxt(folder / "savetxt.txt", table, header="a b c label")
np.save(folder / "matrix.npy", table)
np.save(folder / "fortran.npy", np.asfortranarray(table).astype(">f8"))
np.savez(folder / "named.npz", X=x, y=y, class_names=names[:3])
np.savez_compressed(folder / "unnamed.npz", np.asfortranarray(x), y[:, None].astype("f4"))
np.savez(folder / "one_hot.npz", inputs=x.astype("f4"), targets=np.eye(3)[y])
np.savez(folder / "other_names.npz", measurements=x, kind=y.astype("u1"))
np.savez(folder / "names.npz", x=x, y=names)
np.savez(folder / "byte_names.npz", x=x, y=np.char.encode(names, "utf-8"))
np.savez(folder / "keras.npz", x_train=x[:9], y_train=y[:9], x_test=x[9:], y_test=y[9:])

rows = [[f"{v:.2f}".replace(".", ",") for v in row] + [n] for row, n in zip(x, names, strict=True)]
lines = ["Größen;;;", "", '"A";"B ";C;Label'] + [";".join(row) for row in rows]
(folder / "excel.csv").write_bytes("\r\n".join(lines).encode("cp1252"))
(folder / "unicode.txt").write_bytes("\r\n".join(lines).replace(";", "\t").encode("utf-16"))

idx = struct.pack(">4B2I", 0, 0, 0x0E, 2, *table.shape) + table.astype(">f8").tobytes()
(folder / "matrix.idx").write_bytes(idx)
(folder / "matrix.idx.gz").write_bytes(gzip.compress(idx, mtime=0))


def example(**lists):
    """Each is the number of a kind of list, and the field of its values."""
    entries = [field(1, k.encode()) + field(2, field(n, field(1, v))) for k, (n, v) in lists.items()]
    return record(field(1, b"".join(field(1, entry) for entry in entries)))


rows = [example(x=(2, r.astype("<f4").tobytes()), y=(3, int(k))) for r, k in zip(x, y, strict=True)]
(folder / "rows.tfrecord").write_bytes(b"".join(rows))
image = example(height=(3, 2), width=(3, 3), pixels=(1, b"abcdef"), label=(1, b"cat"))
(folder / "images.tfrecord").write_bytes(2 * image)
