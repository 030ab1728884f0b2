"""Runs the manual's `python` blocks. A page's blocks form one script, and `py` blocks are left out."""

import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[4]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/python*.md"))]


def script_of(page):
    """The page's code, with each line where the page has it, so that a traceback names that line."""
    lines = []
    is_code = False
    for line in page.read_text().splitlines():
        is_fence = line.startswith("```")
        lines.append(line if is_code and not is_fence else "")
        if is_fence:
            is_code = re.fullmatch(r"```python\s*", line) is not None
    return "\n".join(lines)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, run_python, data, tmp_path):
    shutil.copy(data / "onnx" / "mlp" / "model.onnx", tmp_path)
    (tmp_path / "data").symlink_to(data)
    run_python(script_of(page))


def test_only_python_blocks_are_run(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Text\n```python\na = 1\n```\n```py\nb = 2\n```\n```python\nc = 3\n```\n")
    assert script_of(page).split("\n") == ["", "", "a = 1", "", "", "", "", "", "c = 3", ""]
