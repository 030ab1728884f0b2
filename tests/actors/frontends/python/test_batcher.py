import asyncio

import numpy as np
import pytest
from small_models import AT_ONCE, ENDLESS, FOREVER, scaling, unary

import troupe


def gathered(batcher, requests):
    async def main():
        return await asyncio.gather(*(batcher.async_run({"x": x}) for x in requests))

    return [answer["y"] for answer in asyncio.run(main())]


def test_joined_requests_get_their_own_rows_to_keep():
    batcher = troupe.Batcher(troupe.Predictor(scaling(2, width=512)), max_batch=8, max_in_flight=1)
    assert batcher.batch_axes() == ({"x": 0}, {"y": 0}, "")
    answers = gathered(batcher, [np.full(512, i, np.float32) for i in range(300)])
    for i, answer in enumerate(answers):
        np.testing.assert_array_equal(answer, np.full(512, 2 * i, np.float32), strict=True)
        assert memoryview(answer.base).nbytes == answer.nbytes  # It does not keep a whole batch.
        answer[...] = -1
    stats = batcher.stats()
    assert stats.succeeded == stats.batched_rows == stats.latency.samples == 300
    assert 300 / 8 <= stats.batches == stats.run_time.samples < 300
    assert 0 < stats.latency.quantile(0.5) <= stats.latency.quantile(1) < float("inf")


def test_padded_requests_are_trimmed():
    predictor = troupe.Predictor(unary("Neg", shape=["batch", "length"]))
    batcher = troupe.Batcher(predictor, padding={"x": 0}, max_padding_share=1)
    requests = [np.arange(1 + i % 7, dtype=np.float32) for i in range(50)]
    for request, answer in zip(requests, gathered(batcher, requests), strict=True):
        np.testing.assert_array_equal(answer, -request, strict=True)


def test_a_timeout_and_a_full_queue_are_told_apart():
    batcher = troupe.Batcher(troupe.Predictor(ENDLESS), max_in_flight=1, max_waiting=1)
    with pytest.raises(TimeoutError):
        batcher.run(FOREVER, timeout=0.001)
    assert batcher.run(AT_ONCE, timeout=float("inf"))["y"] == 1

    async def main():
        tasks = [asyncio.create_task(batcher.async_run(FOREVER)) for _ in range(3)]
        refused, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await batcher.async_close()
        errors = await asyncio.gather(*tasks, return_exceptions=True)
        return refused.pop().exception().code, errors[0].code

    assert batcher.stats().expired == 1
    assert asyncio.run(main()) == ("overloaded", "cancelled")


def test_a_swap_is_checked_on_copies_of_earlier_requests():
    batcher = troupe.Batcher(troupe.Predictor(scaling(2)))
    request = np.ones(3, np.float32)
    assert batcher.run({"x": request})["y"][0] == 2
    request[...] = np.inf
    with pytest.raises(ValueError, match="NaN"):
        batcher.swap(troupe.Predictor(scaling(np.nan)))
    triples = troupe.Predictor(scaling(3))
    asyncio.run(batcher.async_swap(triples))
    assert batcher.predictor is triples
    assert batcher.run({"x": [1, 1, 1]})["y"][0] == 3
    batcher.swap(troupe.Predictor(unary("Neg", "int64", ["n"])), force=True)
    assert batcher.run({"x": [1]})["y"] == -1
    assert batcher.stats().version == 3


def test_stopping_answers_the_accepted_requests():
    batcher = troupe.Batcher(troupe.Predictor(scaling(2)))

    async def main():
        tasks = [asyncio.create_task(batcher.async_run({"x": [i] * 3})) for i in range(10)]
        await asyncio.sleep(0)
        await batcher.async_stop()
        assert batcher.stats().succeeded == 10
        return [(await task)["y"][0] for task in tasks]

    assert asyncio.run(main()) == list(range(0, 20, 2))
    batcher.stop()
    with pytest.raises(troupe.Error) as refusal:
        batcher.run({"x": [1, 2, 3]})
    assert refusal.value.code == "closed"


@pytest.mark.parametrize(
    "options, kind, words",
    [
        ({"max_batch": 0}, ValueError, "max_batch"),
        ({"max_delay": "1"}, TypeError, "max_delay must be a number"),
        ({"max_delay": float("nan")}, ValueError, "max_delay"),
        ({"batch_axis": 1}, ValueError, "axis"),
        ({"padding": {"z": 0}}, ValueError, '"z"'),
        ({"padding": 0}, TypeError, "padding must be a dict"),
    ],
)
def test_a_bad_option_is_refused(options, kind, words):
    with pytest.raises(kind, match=words):
        troupe.Batcher(troupe.Predictor(scaling(2)), **options)


def test_it_needs_a_predictor_of_its_own_runtime():
    with pytest.raises(TypeError, match="troupe.Predictor, not str"):
        troupe.Batcher("model.onnx")
    with pytest.raises(ValueError, match="another runtime"):
        troupe.Batcher(troupe.Predictor(scaling(2)), runtime=troupe.Runtime(1))
