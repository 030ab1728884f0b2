import asyncio
import json

import numpy as np
import pytest
from small_models import DATA, scaling, shapes_left

import troupe

GPT2 = DATA / "decoders" / "gpt2" / "model.onnx"
GREEDY = json.loads((DATA / "decoders" / "greedy.json").read_text())


@pytest.fixture
def generator():
    with troupe.Generator(troupe.Predictor(GPT2), max_unread=1) as made:
        yield made


def test_gives_onnx_runtimes_tokens_to_loops_of_both_kinds(generator):
    async def collect(prompt):
        stream = generator.generate(np.array([prompt], np.int32), max_tokens=12, stop=[])
        return [token async for token in stream]

    async def together():
        return await asyncio.gather(*map(collect, GREEDY["prompts"]))

    alone = [list(generator.generate(p, max_tokens=12, stop=[])) for p in GREEDY["prompts"]]
    assert alone == asyncio.run(together()) == GREEDY["tokens"]["gpt2"]
    stats = generator.stats()
    assert (stats.succeeded, stats.generated_tokens, stats.cache_bytes) == (10, 120, 0)


def test_reads_the_files_beside_the_model(generator):
    assert (generator.max_length, generator.vocabulary_size) == (160, 64)
    assert (generator.stop_tokens, generator.obstacle) == ((2,), "")
    texts = [list(generator.generate([1], temperature=50, max_tokens=60, seed=i)) for i in range(9)]
    assert any(text[-1] == 2 for text in texts) and not any(2 in text[:-1] for text in texts)
    assert troupe.Generator(troupe.Predictor(GPT2.read_bytes())).stop_tokens == ()


def test_a_seed_repeats_a_text_and_no_seed_does_not(generator):
    def text(**options):
        return list(generator.generate([54], max_tokens=12, temperature=9, stop=[], **options))

    assert text(seed=1) == text(seed=1) != text(seed=2)
    assert text() != text()
    assert text(top_k=1) == text(top_p=1e-9) == GREEDY["tokens"]["gpt2"][0]


def test_every_way_of_leaving_a_loop_frees_the_sequence(generator):
    streams = [generator.generate([54], max_tokens=100, stop=[]) for _ in range(6)]
    for _ in streams[0]:
        break
    with pytest.raises(KeyError):
        for token in streams[1]:
            raise KeyError(token)
    with streams[2]:
        next(streams[2])

    async def read(stream, reading):
        async for _ in stream:
            reading.set()
            if stream is streams[4]:
                await asyncio.Event().wait()

    async def main():
        async for _ in streams[3]:
            break
        for stream in streams[4:]:
            task = asyncio.create_task(read(stream, reading := asyncio.Event()))
            await reading.wait()
            task.cancel()
        await generator.async_stop()  # It would wait for ever for a sequence that was left paused.

    generator.generate([54], max_tokens=100, stop=[])
    asyncio.run(main())
    stats = generator.stats()
    assert (stats.cancelled, stats.running, stats.cache_bytes) == (7, 0, 0)
    with pytest.raises(troupe.Error, match="the token stream is closed"):
        next(streams[0])


def test_a_stream_keeps_its_generator_and_stays_at_its_end():
    stream = troupe.Generator(troupe.Predictor(GPT2)).generate([54], max_tokens=3)
    assert [next(stream), *stream] == GREEDY["tokens"]["gpt2"][0][:3]
    assert list(stream) == []


def test_a_scope_counts_the_caches_and_ends_their_streams():
    with troupe.MemoryScope() as scope:
        caches = scope.nest("caches")
        generator = troupe.Generator(troupe.Predictor(GPT2, memory=scope), memory=caches)
        stream = generator.generate([54], max_tokens=100, stop=[])
        next(stream)
        assert caches.live_bytes >= generator.stats().cache_bytes > 0
    assert shapes_left(scope, 0) == []
    with pytest.raises(troupe.Error, match="closed"):
        next(stream)


@pytest.mark.parametrize(
    "prompt, options, kind, words",
    [
        ("Hello", {}, TypeError, "tokenizer"),
        ([1.5], {}, TypeError, "token ids, not float64"),
        ([[1], [2]], {}, ValueError, r"one sequence of token ids, not the shape \[2, 1\]"),
        ([], {}, ValueError, "no token"),
        ([64], {}, ValueError, "from 0 to 63"),
        ([1], {"max_tokens": 160}, ValueError, "too long"),
        ([1], {"max_tokens": 0}, ValueError, "max_tokens"),
        ([1], {"top_p": 2}, ValueError, "top_p"),
        ([1], {"seed": -1}, ValueError, "seed"),
        ([1], {"stop": "."}, TypeError, "stop must be"),
    ],
)
def test_a_bad_request_is_refused_at_once(generator, prompt, options, kind, words):
    with pytest.raises(kind, match=words):
        generator.generate(prompt, **options)


def test_a_model_that_lacks_the_names_is_refused():
    with pytest.raises(ValueError, match="input_ids"):
        troupe.Generator(troupe.Predictor(scaling(2)))
    with pytest.raises(ValueError, match="scores"):
        troupe.Generator(troupe.Predictor(GPT2), names=troupe.DecoderNames(logits="scores"))
