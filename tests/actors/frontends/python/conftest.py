"""What the tests of the Python package share."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import troupe


@pytest.fixture(scope="session")
def root():
    """The top of the repository."""
    return Path(__file__).resolve().parents[4]


@pytest.fixture(scope="session")
def data(root):
    return root / "tests" / "data"


@pytest.fixture
def start_python(tmp_path):
    """`start_python(source, *arguments)` starts a script in a fresh interpreter, in `tmp_path`.

    It gives the `Popen`, whose pipes carry text. The script is a file, so `multiprocessing` can
    spawn it. What it has started is killed when the test ends.
    """
    started = []

    def start(source, *arguments, env=None):
        script = tmp_path / f"script{len(started)}.py"
        script.write_text(textwrap.dedent(source))
        package = Path(troupe.__file__).absolute().parents[1]
        process = subprocess.Popen(
            [sys.executable, "-X", "faulthandler", script, *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(package), **(env or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with process, contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def run_python(start_python):
    """`run_python(source, *arguments)` runs such a script, and gives its `stdout` and `stderr`.

    The test fails if the script hangs, or does not end with `status`.
    """

    def run(source, *arguments, status=0, env=None, timeout=50):
        process = start_python(source, *arguments, env=env)
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGABRT)  # The fault handler prints the stacks.
            pytest.fail(f"the script hangs:\n{process.communicate(timeout=5)[1]}")
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)

    return run


@pytest.fixture(scope="session")
def thread_names():
    """`thread_names()` gives the sorted names of this process's threads, as "troupe-cpu-0"."""

    def names():
        found = []
        for task in Path("/proc/self/task").iterdir():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # It has just ended.
                found.append((task / "comm").read_text().strip())
        return sorted(found)

    return names


@pytest.fixture(scope="session")
def read_logs():
    """`read_logs(folder)` gives TensorBoard's own `EventAccumulator`, with every event of a run."""
    from tensorboard.backend.event_processing import event_accumulator as events

    def read(folder):
        return events.EventAccumulator(str(folder), events.STORE_EVERYTHING_SIZE_GUIDANCE).Reload()

    return read
