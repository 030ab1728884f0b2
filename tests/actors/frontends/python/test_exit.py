"""Leaving the interpreter with work in flight neither hangs, crashes nor loses events."""

import signal

import pytest

LOGGING = """
    import atexit, sys, threading, troupe
    def log(writer):
        for step in range(1000):
            writer.add_scalar("x", step, step)
"""


def steps(read_logs, folder):
    return [point.step for point in read_logs(folder).Scalars("x")]


@pytest.mark.parametrize("runtime", ["None", "troupe.Runtime(2)"])
@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("pass", 0),
        ("del writer", 0),
        ("sys.exit(3)", 3),
        ("raise KeyError", 1),
        ("raise KeyboardInterrupt", -signal.SIGINT),
        # Python never destroys what a daemon thread holds.
        ("threading.Thread(target=lambda w: threading.Event().wait(), args=[writer], daemon=True).start()", 0),
    ],
)  # fmt: skip
def test_an_open_writer_loses_nothing(run_python, read_logs, tmp_path, runtime, ending, status):
    source = f"""{LOGGING}
    writer = troupe.SummaryWriter("logs", runtime={runtime})
    log(writer)
    {ending}
    """
    done = run_python(source, status=status)
    assert steps(read_logs, tmp_path / "logs") == list(range(1000))
    assert (done.stderr == "") == (not ending.startswith("raise"))


def test_exit_handlers_and_finalizers_may_log(run_python, read_logs, tmp_path):
    source = f"""
    import atexit
    atexit.register(lambda: log(troupe.SummaryWriter("before-import")))
    {LOGGING}
    atexit.register(lambda: log(troupe.SummaryWriter("after-import")))
    class Last:
        def __del__(self, log=log):
            log(self.writer)
    last = Last()
    last.writer = troupe.SummaryWriter("finalizer")
    """
    assert run_python(source).stderr == ""
    for folder in ("before-import", "after-import", "finalizer"):
        assert steps(read_logs, tmp_path / folder) == list(range(1000))


def test_an_exit_handler_may_be_the_first_to_import_troupe(run_python, read_logs, tmp_path):
    source = """
    import atexit
    @atexit.register
    def first_use():
        import troupe
        global writer
        writer = troupe.SummaryWriter("logs")
        writer.add_scalar("x", 1, 5)
    """
    assert run_python(source).stderr == ""
    assert steps(read_logs, tmp_path / "logs") == [5]


@pytest.mark.parametrize("attempt", range(3))
def test_daemon_threads_may_be_inside_troupe(run_python, read_logs, tmp_path, attempt):
    source = """
    import itertools, threading, numpy, troupe
    writer = troupe.SummaryWriter("logs")
    logged = 0
    def scalars(step):
        global logged
        writer.add_scalar("x", step, step)
        logged = step + 1
        writer.flush()
    def images(step):
        writer.add_image("image", numpy.zeros((3, 64, 64)), step)
    def runtimes(step):
        troupe.SummaryWriter("others", runtime=troupe.Runtime(2)).add_scalar("x", 1, step)
    def trees(step):
        troupe.default_runtime().snapshot(), troupe.default_runtime().memory().trim()
    jobs = [scalars, images, runtimes, trees]
    started = threading.Semaphore(0)
    def repeat(job):
        for step in itertools.count():
            job(step)
            if step == 2:
                started.release()
    for job in jobs:
        threading.Thread(target=repeat, args=[job], daemon=True).start()
    for job in jobs:
        started.acquire()
    print(logged)
    """
    done = run_python(source)
    assert done.stderr == ""
    found = steps(read_logs, tmp_path / "logs")
    assert found == list(range(len(found))) and len(found) >= int(done.stdout)


@pytest.mark.parametrize(
    "holder", ["pass", "ctypes.pythonapi.Py_IncRef(ctypes.py_object(runtime))"]
)
def test_events_that_the_exit_cannot_write_are_reported(run_python, holder):
    done = run_python(f"""
    import ctypes, os, troupe
    runtime = troupe.Runtime(1)
    writer = troupe.SummaryWriter("logs", runtime=runtime)
    os.rmdir("logs")
    open("logs", "w").close()
    writer.add_scalar("x", 1)
    {holder}
    """)
    assert "lost 1 events" in done.stderr
