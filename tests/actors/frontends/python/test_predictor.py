import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from small_models import AT_ONCE, DATA, ENDLESS, FOREVER, is_running, model, scaling, shapes_left

import troupe

MLP = DATA / "onnx" / "mlp" / "model.onnx"


@pytest.mark.parametrize("name", ["mlp", "resnet", "transformer_encoder", "lstm_classifier"])
def test_gives_what_onnx_runtime_gave(name):
    folder = DATA / "onnx" / name
    path = folder / "model.onnx"
    inputs = {file.stem[3:]: np.load(file, mmap_mode="r") for file in folder.glob("in_*.npy")}

    async def awaited():
        async with await troupe.Predictor.async_load(str(path)) as predictor:
            return await predictor.async_run(inputs)

    from_bytes = troupe.Predictor(path.read_bytes(), optimize=False, threads_per_op=1)
    for outputs in (
        troupe.Predictor(path).run(inputs),
        from_bytes.run(inputs),
        asyncio.run(awaited()),
    ):
        assert len(outputs) == len(list(folder.glob("out_*.npy")))
        for key, output in outputs.items():
            np.testing.assert_allclose(output, np.load(folder / f"out_{key}.npy"), 1e-3, 1e-4)


def test_describes_its_ports_and_takes_optional_inputs():
    inputs = {"x": ("float32", ["rows", 2]), "w": ("float32", [2])}
    weights = {"w": np.ones(2, np.float32)}
    contents = model([("Add", "xw", "y")], inputs, {"y": ("float32", None)}, weights)
    predictor = troupe.Predictor(contents)
    assert predictor.inputs == (troupe.Port("x", "float32", ("rows", 2)),)
    assert predictor.optional_inputs == (("w", "float32", (2,)),)
    assert predictor.outputs == (("y", "float32", None),)
    assert predictor.run({"x": [[1, 2]]})["y"].tolist() == [[2, 3]]
    assert predictor.run({"x": [[1, 2]], "w": [5, 5]})["y"].tolist() == [[6, 7]]


def test_a_model_from_bytes_does_not_read_them_later():
    contents = bytearray(scaling(2, width=100))
    predictor = troupe.Predictor(contents)
    contents[:] = bytes(len(contents))
    assert (predictor.run({"x": np.ones((1, 100), np.float32)})["y"] == 2).all()


@pytest.mark.parametrize(
    "inputs, kind, words",
    [
        ({}, ValueError, r"x: f32\[batch, 3\] was not given"),
        ({"z": [[1, 2, 3]]}, ValueError, 'no input "z". It has "x"'),
        ({"x": [[1, 2]]}, ValueError, r"x: f32\[batch, 3\], but was given f32\[1, 2\]"),
        ({0: [[1, 2, 3]]}, TypeError, "must be a str, not int"),
        (np.ones((1, 3)), TypeError, "dict from names to arrays, not ndarray"),
    ],
)
def test_wrong_inputs_are_refused_in_every_form(inputs, kind, words):
    predictor = troupe.Predictor(scaling(2))
    for server in (predictor, troupe.Batcher(predictor)):
        with pytest.raises(kind, match=words):
            server.run(inputs)
        with pytest.raises(kind, match=words):
            asyncio.run(server.async_run(inputs))


@pytest.mark.parametrize(
    "source, options, kind, words",
    [
        ("none.onnx", {}, FileNotFoundError, "none.onnx"),
        (b"", {}, ValueError, "the model's bytes"),
        (MLP.read_bytes()[:-99], {}, ValueError, "the model's bytes"),
        (7, {}, TypeError, "path or bytes, not int"),
        (MLP, {"device": "tpu"}, ValueError, "cpu, cuda or cuda:N"),
        (MLP, {"max_in_flight": 0}, ValueError, "max_in_flight"),
        (MLP, {"max_in_flight": 2**40}, ValueError, "max_in_flight is out of range"),
        (MLP, {"threads_per_op": "2"}, TypeError, "threads_per_op must be an int, not str"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_bad_model_or_option_is_refused(source, options, kind, words):
    with pytest.raises(kind, match=words):
        troupe.Predictor(source, **options)


def test_each_thread_and_each_task_gets_its_own_answer():
    predictor = troupe.Predictor(scaling(2, width=64), max_in_flight=2)

    def rows(i):
        return {"x": np.full((1 + i % 40, 64), i, np.float32)}

    async def gathered():
        # That is more than a session lets wait for callbacks.
        return await asyncio.gather(*(predictor.async_run(rows(i)) for i in range(4500)))

    with ThreadPoolExecutor(4) as pool:
        loops = [pool.submit(asyncio.run, gathered()) for _ in range(2)]
        blocking = list(pool.map(predictor.run, map(rows, range(500))))
    for answers in (blocking, *(loop.result() for loop in loops)):
        assert all((answer["y"] == 2 * i).all() for i, answer in enumerate(answers))


def test_closing_cancels_the_runs_of_other_threads():
    runtime = troupe.Runtime(1)
    with ThreadPoolExecutor(1) as pool, troupe.Predictor(ENDLESS, runtime=runtime) as predictor:
        running = pool.submit(predictor.run, FOREVER)
        while not is_running(runtime):  # This thread could not look if the run held the GIL.
            assert not running.done()
    assert running.exception().code == "cancelled"
    predictor.close()
    assert predictor.closed
    with pytest.raises(troupe.Error, match="the predictor is closed"):
        predictor.run(AT_ONCE)


def test_a_scope_limits_and_frees_its_models():
    contents = scaling(2, width=256)
    with pytest.raises(MemoryError):
        troupe.Predictor(contents, memory=troupe.MemoryScope(max_bytes=100_000))
    with troupe.MemoryScope() as scope:
        predictor = troupe.Predictor(contents, memory=scope)
        batcher = troupe.Batcher(predictor)
        assert batcher.run({"x": np.ones(256, np.float32)})["y"][0] == 2
        assert scope.live_bytes >= 4 * 256 * 256
    assert predictor.closed and batcher.closed
    assert shapes_left(scope, 0) == []
