"""Every file that troupe's tests of `write_onnx` write, against ONNX's checker and ONNX Runtime."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

# Valid models that ONNX Runtime cannot check. Its Scan needs a step, it has no Conv, Cos or Det for
# f64, its Pad and Where lack some integer types, and its DFT is less precise than the tolerance.
BEYOND_ONNX_RUNTIME = re.compile(
    "AScanMayTakeNoStep|convinteger|qlinearconv|(blackman|hamming|hann)window|test_det_"
    "|EveryElementType|test_mod_uint64|test_dft(_axis)?(-fixed)?$"
)


def check_folder(folder: Path) -> None:
    """The folder has a model, and the inputs and outputs of some runs."""
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    if BEYOND_ONNX_RUNTIME.search(folder.name):
        return
    session = ort.InferenceSession(folder / "model.onnx")
    for inputs in sorted(folder.glob("in_*.npz")):
        wanted = np.load(folder / inputs.name.replace("in_", "out_"))
        for output, got in zip(session.get_outputs(), session.run(None, dict(np.load(inputs)))):
            np.testing.assert_allclose(
                got, wanted[output.name], 1e-3, 1e-4, err_msg=f"{inputs} {output.name}", strict=True
            )


def test_written_models(programs: Path, tmp_path: Path) -> None:
    subprocess.run(
        [programs / "troupe-test-actors", "--gtest_filter=*OnnxExport*:*OnnxRoundTrip*"],
        env={**os.environ, "TROUPE_KEEP_EXPORT": str(tmp_path)},
        check=True,
    )
    folders = [path.parent for path in sorted(tmp_path.glob("*/model.onnx"))]
    assert folders
    for folder in folders:
        check_folder(folder)
