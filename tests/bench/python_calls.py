"""python_calls.py [--threads N] [MODEL.onnx INPUT.npz]: troupe's calls beside ONNX Runtime's.

It prints a JSON line for each workload and form of call, with the median of five windows. `call`
is a dot product of three elements, and `serve` a 784-256-128-10 network on one row. The forms take
turns. It needs the packages `onnx` and `onnxruntime`.
"""

import argparse
import asyncio
import itertools
import json
import os
import statistics
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray
from onnx import helper, numpy_helper

import troupe

Arrays = dict[str, NDArray[Any]]
WINDOW = 0.2


def serialize(nodes: list[onnx.NodeProto], inputs: Arrays, weights: Arrays) -> bytes:
    graph = helper.make_graph(
        nodes,
        "workload",
        [
            helper.make_tensor_value_info(k, onnx.TensorProto.FLOAT, v.shape)
            for k, v in inputs.items()
        ],
        [helper.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    opsets = [helper.make_opsetid("", 19)]
    return helper.make_model(graph, ir_version=9, opset_imports=opsets).SerializeToString()


def dot_product() -> tuple[bytes, Arrays]:
    inputs = {"x": np.array([1, 2, 3], np.float32), "y": np.array([4, 5, 6], np.float32)}
    return serialize([helper.make_node("MatMul", ["x", "y"], ["dot"])], inputs, {}), inputs


def network() -> tuple[bytes, Arrays]:
    random = np.random.default_rng(0)
    nodes, weights, value = [], {}, "x"
    for i, shape in enumerate(itertools.pairwise((784, 256, 128, 10))):
        if i > 0:
            nodes.append(helper.make_node("Relu", [value], [value := f"relu{i}"]))
        weights[f"k{i}"] = random.standard_normal(shape, np.float32) / shape[0] ** 0.5
        weights[f"b{i}"] = random.standard_normal(shape[1], np.float32)
        nodes.append(helper.make_node("Gemm", [value, f"k{i}", f"b{i}"], [value := f"fc{i}"]))
    inputs = {"x": random.random((1, 784), np.float32)}
    return serialize(nodes, inputs, weights), inputs


def blocking(call: Callable[..., object], *arguments: object) -> Callable[[int], None]:
    def repeat(count: int) -> None:
        for _ in range(count):
            call(*arguments)

    return repeat


def awaited(
    runner: asyncio.Runner, call: Callable[..., Awaitable[object]], *arguments: object
) -> Callable[[int], None]:
    async def repeat(count: int) -> None:
        for _ in range(count):
            await call(*arguments)

    return lambda count: runner.run(repeat(count))


def seconds_per_call(repeat: Callable[[int], None], count: int) -> float:
    start = time.perf_counter()
    repeat(count)
    return (time.perf_counter() - start) / count


def compare(workload: str, model: bytes | Path, inputs: Arrays, runtime: troupe.Runtime) -> None:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = runtime.threads, 1
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    predictor = troupe.Predictor(model, runtime=runtime)
    batcher = troupe.Batcher(predictor)
    for ours, theirs in zip(
        predictor.run(inputs).values(), session.run(names, inputs), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)

    with asyncio.Runner() as runner:
        forms = {
            "onnxruntime run": blocking(session.run, names, inputs),
            "onnxruntime to_thread": awaited(runner, asyncio.to_thread, session.run, names, inputs),
            "troupe run": blocking(predictor.run, inputs),
            "troupe async_run": awaited(runner, predictor.async_run, inputs),
            "troupe Batcher.run": blocking(batcher.run, inputs),
            "troupe Batcher.async_run": awaited(runner, batcher.async_run, inputs),
        }
        times: dict[str, list[float]] = {form: [] for form in forms}
        for _, (form, repeat) in itertools.product(range(5), forms.items()):
            time.sleep(WINDOW)  # The other engine's threads stop spinning.
            count = 1
            while (each := seconds_per_call(repeat, count)) * count < WINDOW / 2:
                count *= 2
            times[form].append(each)
    medians = {form: statistics.median(each) for form, each in times.items()}
    for form, median in medians.items():
        line = {"workload": workload, "form": form, "threads": runtime.threads}
        speed = round(medians["onnxruntime run"] / median, 2)
        figures = {"value": round(median * 1e6, 2), "unit": "us/call", "speed": speed}
        print(json.dumps(line | figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("model", nargs="?", type=Path)
    parser.add_argument("input", nargs="?", type=Path)
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    runtime = troupe.Runtime(options.threads)
    if options.model is None:
        compare("call", *dot_product(), runtime)
        compare("serve", *network(), runtime)
    else:
        compare(options.model.parent.name, options.model, dict(np.load(options.input)), runtime)


if __name__ == "__main__":
    main()
