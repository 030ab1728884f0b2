"""Runtimes: their threads, their trees and their lifetimes."""

import gc
import os
import subprocess
import weakref

import pytest

import troupe
import troupe._native


def compute_threads(thread_names):
    gc.collect()
    return sum(name.startswith("troupe-cpu") for name in thread_names())


def test_importing_starts_no_thread_and_loads_nothing_heavy(run_python):
    run_python("""
        import os, sys, troupe
        assert "troupe._native" not in sys.modules
        from troupe import *
        assert Runtime is troupe.Runtime and "Runtime" in dir(troupe) and not hasattr(troupe, "Nope")
        assert len(os.listdir("/proc/self/task")) == 1
        assert not {"asyncio", "gymnasium", "logging", "numpy", "torch", "tqdm"} & set(sys.modules)
    """)


def test_the_extension_exports_only_its_entry_point():
    listing = subprocess.check_output(["nm", "-Dj", "--defined-only", troupe._native.__file__])
    assert listing.split() == [b"PyInit__native"]


def test_the_budget_says_what_decided_it(run_python):
    with troupe.Runtime(3) as runtime:
        assert (runtime.threads, runtime.threads_source) == (3, "option")
        assert runtime.isa in {"avx512", "avx2", "baseline"}
    show = "runtime = troupe.default_runtime(); print(runtime.threads, runtime.threads_source)"
    done = run_python(f"import troupe; {show}", env={"TROUPE_THREADS": "5"})
    assert done.stdout == "5 TROUPE_THREADS\n"
    confine = f"os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])"
    done = run_python(f"import os, troupe; {confine}; {show}", env={"TROUPE_THREADS": ""})
    assert done.stdout.startswith("1 ")


@pytest.mark.parametrize(
    ("threads", "error"), [(0, ValueError), (-1, ValueError), (2**40, ValueError), (1.5, TypeError)]
)
def test_a_bad_number_of_threads_is_refused(threads, error):
    with pytest.raises(error):
        troupe.Runtime(threads)


def test_a_rank_of_a_launch_works_alone(run_python, read_logs, tmp_path):
    run_python(
        "import troupe; troupe.SummaryWriter('logs').add_scalar('x', 1, 7)",
        env={"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_RANK": "1"},
    )
    assert read_logs(tmp_path / "logs").Scalars("x")[0].step == 7


def test_the_snapshot_is_the_live_tree(tmp_path):
    with troupe.Runtime(1) as runtime:
        assert runtime.snapshot().find("writer") is None
        writer = troupe.SummaryWriter(tmp_path, runtime=runtime)
        tree = runtime.snapshot()
        found = tree.find("writer")
        assert (found.kind, found.state, found.restarts, found.children) == (
            "writer",
            "idle",
            0,
            [],
        )
        assert "writer" in [child.path for child in tree.children]
        assert '  writer "writer": idle' in str(tree).splitlines()
        writer.close()


def test_closing_writes_the_logs_ends_the_threads_and_refuses_work(
    thread_names, read_logs, tmp_path
):
    before = compute_threads(thread_names)
    with troupe.Runtime(2) as runtime:
        writer = troupe.SummaryWriter(tmp_path, runtime=runtime)
        writer.add_scalar("x", 1, 3)
    assert compute_threads(thread_names) == before
    assert [point.step for point in read_logs(tmp_path).Scalars("x")] == [3]
    with pytest.raises(troupe.Error):
        writer.add_scalar("x", 1, 4)
    with pytest.raises(troupe.Error, match="the runtime is closed") as raised:
        troupe.SummaryWriter(tmp_path, runtime=runtime)
    assert raised.value.code == "closed"
    writer.close()
    runtime.close()
    assert runtime.closed and runtime.threads == 2


def test_an_object_keeps_its_runtime_alive_and_no_longer(thread_names, read_logs, tmp_path):
    before = compute_threads(thread_names)
    runtime = troupe.Runtime(2)
    alive = weakref.ref(runtime)
    writer, scope = troupe.SummaryWriter(tmp_path, runtime=runtime), runtime.memory().nest()
    del runtime
    writer.add_scalar("x", 1, 3)
    del writer
    assert alive() is scope.runtime
    del scope
    assert alive() is None
    assert compute_threads(thread_names) == before
    assert [point.step for point in read_logs(tmp_path).Scalars("x")] == [3]


def test_threads_share_one_default_runtime_until_it_is_closed(run_python):
    run_python("""
        from concurrent.futures import ThreadPoolExecutor
        import troupe
        first, *others = ThreadPoolExecutor(8).map(lambda _: troupe.default_runtime(), range(8))
        assert all(other is first for other in others) and troupe.MemoryScope().runtime is first
        first.close()
        assert troupe.default_runtime().snapshot().path == ""
    """)


def test_something_else_is_no_runtime(tmp_path):
    with pytest.raises(TypeError, match="runtime must be a troupe.Runtime, not int"):
        troupe.SummaryWriter(tmp_path, runtime=4)
