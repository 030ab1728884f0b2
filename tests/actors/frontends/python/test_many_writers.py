"""Writers own no thread and no descriptor, and any thread may use one."""

import os
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import troupe

THREADS = 4
WRITERS = 2000


@pytest.fixture
def tmp_path():
    """In memory if possible, since a disk can take many seconds to remove thousands of folders."""
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=in_memory) as folder:
        yield Path(folder)


def descriptors():
    return len(os.listdir("/proc/self/fd"))


@pytest.mark.parametrize("together", [True, False], ids=["together", "in turn"])
def test_2000_writers_add_no_thread_and_lose_no_point(together, tmp_path, thread_names, read_logs):
    with troupe.SummaryWriter(tmp_path / "first") as first:  # It starts the runtime's own threads.
        first.add_scalar("x", 0)
    counts = []
    barrier = threading.Barrier(
        THREADS, lambda: counts.append((len(thread_names()), descriptors())), timeout=50
    )

    def work(thread):
        barrier.wait()
        writers = []
        for number in range(thread, WRITERS, THREADS):
            writers.append(troupe.SummaryWriter(tmp_path / str(number)))
            for step in range(3):
                writers[-1].add_scalar("x", number + step, step)
            if not together:
                writers[-1].close()
        for writer in writers:
            writer.flush()
        barrier.wait()
        for writer in writers:
            writer.close()
        barrier.wait()

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, range(THREADS)))
    assert counts == [counts[0]] * 3
    for number in range(WRITERS):
        found = [
            (point.step, point.value) for point in read_logs(tmp_path / str(number)).Scalars("x")
        ]
        assert found == [(step, number + step) for step in range(3)]


def test_threads_share_a_writer_while_one_of_them_closes_it(tmp_path, read_logs):
    def work(thread):
        for step in range(2000):
            writer.add_scalar(f"thread{thread}", step, step)
            if step % 100 == 0:
                writer.close() if thread == 0 else writer.flush()

    with troupe.Runtime(2) as runtime, ThreadPoolExecutor(THREADS) as pool:
        writer = troupe.SummaryWriter(tmp_path, runtime=runtime)
        list(pool.map(work, range(THREADS)))
    run = read_logs(tmp_path)
    for thread in range(THREADS):
        assert [point.step for point in run.Scalars(f"thread{thread}")] == list(range(2000))
