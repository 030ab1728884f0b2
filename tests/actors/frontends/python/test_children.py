"""Child processes use troupe afresh, and lose no events however they end."""

import pytest

METHODS = ["fork", "forkserver", "spawn"]


def steps(read_logs, folder, tag="x"):
    return [point.step for point in read_logs(folder).Scalars(tag)]


@pytest.mark.parametrize("method", METHODS)
def test_a_child_logs_to_its_own_writer_and_to_its_parents(run_python, read_logs, tmp_path, method):
    source = """
    import multiprocessing, sys, troupe
    def child(shared):
        global own
        own = troupe.SummaryWriter("own")
        for step in range(20):
            own.add_scalar("x", 1, step)
            shared.add_scalar("child", 1, step)
    if __name__ == "__main__":
        writer = troupe.SummaryWriter("shared", runtime=troupe.Runtime(1))
        writer.add_scalar("parent", 1, 0)
        process = multiprocessing.get_context(sys.argv[1]).Process(target=child, args=[writer])
        process.start()
        process.join()
        writer.add_scalar("parent", 1, 1)
        sys.exit(process.exitcode)
    """
    assert run_python(source, method).stderr == ""
    assert steps(read_logs, tmp_path / "own") == list(range(20))
    assert steps(read_logs, tmp_path / "shared", "child") == list(range(20))
    assert steps(read_logs, tmp_path / "shared", "parent") == [0, 1]


@pytest.mark.parametrize("method", METHODS)
def test_a_pool_that_is_terminated_loses_nothing(run_python, read_logs, tmp_path, method):
    source = """
    import multiprocessing, sys
    writers = []
    def trial(number):
        import troupe
        writers.append(troupe.SummaryWriter(f"trial{number}"))
        writers[-1].add_scalar("x", 1, number)
    if __name__ == "__main__":
        with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
            pool.map(trial, range(4))
    """
    run_python(source, method)
    for number in range(4):
        assert steps(read_logs, tmp_path / f"trial{number}") == [number]


@pytest.mark.parametrize("method", METHODS)
def test_a_pool_may_log_to_a_writer_of_the_main_module(run_python, read_logs, tmp_path, method):
    source = """
    import multiprocessing, sys, troupe
    writer = troupe.SummaryWriter("logs")
    def trial(number):
        writer.add_scalar("x", 1, number)
    if __name__ == "__main__":
        with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
            pool.map(trial, range(4))
    """
    run_python(source, method)
    assert sorted(steps(read_logs, tmp_path / "logs")) == [0, 1, 2, 3]


def test_a_fork_may_come_before_the_first_use(run_python, read_logs, tmp_path):
    run_python("""
    import os, troupe
    if os.fork() == 0:
        writer = troupe.SummaryWriter("logs")
        writer.add_scalar("x", 1, 2)
        os._exit(0)
    os.wait()
    """)
    assert steps(read_logs, tmp_path / "logs") == [2]


def test_a_fork_while_another_thread_loads_the_library(run_python):
    run_python(
        """
    import os, sys, threading, troupe
    sys.setswitchinterval(1e-6)
    loader = threading.Thread(target=lambda: troupe.Runtime)
    loader.start()
    while loader.is_alive() and "troupe._exports" not in sys.modules:
        pass
    if os.fork() == 0:
        os._exit(troupe.Runtime(3).threads)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 3
    """,
        timeout=10,
    )


def test_a_fork_while_other_threads_are_inside_troupe(run_python, read_logs, tmp_path):
    source = """
    import os, threading, troupe
    writer = troupe.SummaryWriter("busy")
    done = threading.Event()
    def log():
        writer.add_scalar("x", 1)
        writer.close()
    def start_runtimes():
        troupe.Runtime(1).memory().nest().trim()
    def repeat(job):
        while not done.is_set():
            job()
    threads = [threading.Thread(target=repeat, args=[job]) for job in (log, start_runtimes)]
    for thread in threads:
        thread.start()
    for number in range(12):
        pid = os.fork()
        if pid == 0:
            writer.add_scalar(f"child{number}", 1, number)
            troupe.SummaryWriter("children", runtime=troupe.Runtime(1)).add_scalar("x", 1, number)
            os._exit(0)
        assert os.waitpid(pid, 0)[1] == 0
    done.set()
    """
    run_python(source)
    assert steps(read_logs, tmp_path / "children") == list(range(12))
    assert {f"child{n}" for n in range(12)} < set(read_logs(tmp_path / "busy").Tags()["scalars"])


def test_inherited_objects_say_why_they_fail_and_let_the_child_exit(
    run_python, read_logs, tmp_path
):
    source = """
    import os, sys, troupe
    with troupe.default_runtime() as runtime, troupe.SummaryWriter("logs") as writer:
        scope = runtime.memory()
        writer.add_scalar("x", 1, 0)
        pid = os.fork()
        if pid == 0:
            for use in (runtime.snapshot, scope.nest, scope.tensors, scope.trim):
                try:
                    use()
                except troupe.Error as error:
                    print(error.code, "forked" in str(error))
            assert troupe.default_runtime() is not runtime
            sys.exit()
        assert os.waitpid(pid, 0)[1] == 0
        writer.add_scalar("x", 1, 1)
    """
    assert run_python(source).stdout == "unavailable True\n" * 4
    assert steps(read_logs, tmp_path / "logs") == [0, 1]
