"""Cancellation, Ctrl-C, event loops, exits and forks, with calls in flight."""

import asyncio
import gc
import os
from pathlib import Path

import pytest
from small_models import AT_ONCE, ENDLESS, FOREVER, is_running, unary

import troupe

PRELUDE = f"""
import asyncio, os, signal, sys, threading
sys.path.append({str(Path(__file__).parent)!r})
import numpy as np
import troupe
from small_models import *

runtime = troupe.default_runtime()

def interrupt_when(condition):
    def watch():
        while not condition():
            pass
        os.kill(os.getpid(), signal.SIGINT)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=watch).start()
"""


def descriptors():
    gc.collect()
    return len(os.listdir("/proc/self/fd"))


@pytest.mark.parametrize("wrap", [lambda predictor: predictor, troupe.Batcher])
def test_cancelling_a_task_cancels_its_run(wrap):
    runtime = troupe.Runtime(1)
    server = wrap(troupe.Predictor(ENDLESS, max_in_flight=1, runtime=runtime))

    async def main():
        task = asyncio.create_task(server.async_run(FOREVER))
        while not is_running(runtime):
            await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return await server.async_run(AT_ONCE)  # It needs the only place that a run can have.

    assert asyncio.run(main())["y"] == 1


def test_calls_that_are_answered_at_once_let_other_tasks_run():
    predictor = troupe.Predictor(unary("Neg", shape=[]))

    async def main():
        asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        for _ in range(100):
            await predictor.async_run({"x": 1.0})

    predictor.run({"x": 1.0})
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())


def test_loops_leave_no_descriptor_and_start_no_thread(thread_names):
    predictor = troupe.Predictor(ENDLESS)
    before = descriptors(), thread_names()
    for _ in range(20):
        assert asyncio.run(predictor.async_run(AT_ONCE))["y"] == 1
    assert set(thread_names()) <= set(before[1])
    assert descriptors() <= before[0] + 1  # The thread that answered last may still hold one.


def test_a_run_that_a_closed_loop_has_left_is_cancelled_with_its_task():
    runtime = troupe.Runtime(1)
    predictor = troupe.Predictor(ENDLESS, max_in_flight=1, runtime=runtime)
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    task = loop.create_task(predictor.async_run(FOREVER))
    while not is_running(runtime):
        loop.run_until_complete(asyncio.sleep(0))
    loop.close()
    del task, loop
    gc.collect()
    assert predictor.run(AT_ONCE)["y"] == 1


@pytest.mark.parametrize(
    "call",
    [
        "predictor.run(FOREVER)",
        "troupe.Batcher(predictor).run(FOREVER)",
        "asyncio.run(predictor.async_run(FOREVER))",
    ],
)
def test_ctrl_c_cancels_a_run(run_python, call):
    source = f"""
predictor = troupe.Predictor(ENDLESS, max_in_flight=1)
interrupt_when(lambda: is_running(runtime))
try:
    {call}
except KeyboardInterrupt:
    print(predictor.run(AT_ONCE)["y"])
"""
    assert run_python(PRELUDE + source).stdout == "1.0\n"


def test_ctrl_c_does_not_wait_for_an_op_that_cannot_stop(run_python):
    source = """
x = np.random.default_rng(0).random(20_000_000, np.float32)
inputs, outputs = {"x": ("float32", ["n"])}, {"y": ("float32", None)}
sort = troupe.Predictor(model([("TopK", "xk", "yi")], inputs, outputs, {"k": np.array([len(x)])}))
interrupt_when(lambda: any(t.shape == x.shape for t in runtime.memory().tensors()))
try:
    sort.run({"x": x})
except KeyboardInterrupt:
    print(is_running(runtime), flush=True)
    os._exit(0)
"""
    assert run_python(PRELUDE + source).stdout == "True\n"


def test_a_signal_handler_may_call_troupe_during_a_run(run_python):
    source = """
predictor = troupe.Predictor(ENDLESS)
interrupt_when(lambda: is_running(runtime))
signal.signal(signal.SIGINT, lambda *_: (print(predictor.run(AT_ONCE)["y"]), predictor.close()))
try:
    predictor.run(FOREVER)
except troupe.Error as error:
    print(error.code)
"""
    assert run_python(PRELUDE + source).stdout == "1.0\ncancelled\n"


def test_python_exits_with_work_in_flight(run_python):
    source = """
predictor = troupe.Predictor(ENDLESS)
batcher = troupe.Batcher(predictor)
echo = troupe.Predictor(unary(shape=["n"]))
generator = troupe.Generator(troupe.Predictor(DATA / "decoders/gpt2/model.onnx"))
started = threading.Barrier(8)

def repeat(call):
    started.wait()
    while True:
        call()

for call in (
    lambda: predictor.run(FOREVER),
    lambda: batcher.run(FOREVER),
    lambda: asyncio.run(predictor.async_run(FOREVER)),
    lambda: echo.run({"x": np.ones(200_000, np.float32)[::2]}),
    lambda: echo.run({"x": [1, 2]}),
    lambda: list(generator.generate([1])),
    lambda: troupe.Batcher(troupe.Predictor(ENDLESS)),
):
    threading.Thread(target=repeat, args=(call,), daemon=True).start()
started.wait()
unread = generator.generate([1], stop=[])
pending = predictor.async_run(FOREVER)
loop = asyncio.new_event_loop()
loop.set_exception_handler(lambda *_: None)
task = loop.create_task(pending)
loop.run_until_complete(echo.async_run({"x": [1]}))
"""
    for _ in range(3):
        assert run_python(PRELUDE + source).stderr == ""


def test_a_forked_child_starts_afresh_and_leaves_its_parent_alone(run_python):
    source = """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)
predictor = troupe.Predictor(ENDLESS)
batcher = troupe.Batcher(predictor)
generator = troupe.Generator(troupe.Predictor(DATA / "decoders/gpt2/model.onnx"))
stream = generator.generate([1], max_tokens=40, stop=[])
output = predictor.run(AT_ONCE)["y"]
loop = asyncio.new_event_loop()
task = loop.create_task(predictor.async_run(FOREVER))
loop.run_until_complete(batcher.async_run(AT_ONCE))

if (child := os.fork()) == 0:
    for call in (lambda: predictor.run(AT_ONCE), lambda: batcher.run(AT_ONCE), stream.__next__,
                 batcher.stats, generator.stats, lambda: generator.generate([1])):
        try:
            call()
        except troupe.Error as error:
            print(error.code)
    task.get_coro().close()
    generator.close()
    del batcher, predictor
    print(output, asyncio.run(troupe.Predictor(ENDLESS).async_run(AT_ONCE))["y"])
    sys.exit()
assert os.waitpid(child, 0)[1] == 0
print(len(list(stream)), task.done(), loop.run_until_complete(batcher.async_run(AT_ONCE))["y"])
"""
    assert run_python(PRELUDE + source).stdout == "unavailable\n" * 6 + "1.0 1.0\n40 False 1.0\n"
