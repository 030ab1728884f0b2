"""Memory scopes list, limit and free what their objects hold."""

import weakref

import numpy as np
import pytest
from small_models import scaling, shapes_left

import troupe

WIDTH = 256
WEIGHT_BYTES = 4 * WIDTH * WIDTH
MODEL = scaling(2, WIDTH)


@pytest.fixture
def runtime():
    with troupe.Runtime(2) as runtime:
        yield runtime


def rows(count):
    return {"x": np.ones((count, WIDTH), np.float32)}


def test_a_scope_lists_what_it_and_its_inner_scopes_hold(runtime):
    outer = troupe.MemoryScope("outer", runtime=runtime)
    inner, other = outer.nest("inner"), outer.nest("other")
    predictor = troupe.Predictor(MODEL, memory=inner)
    result = predictor.run(rows(1000))["y"]
    largest, *rest = listed = outer.tensors()
    assert (largest.dtype, largest.shape, largest.bytes) == ("float32", result.shape, result.nbytes)
    assert largest.scope == "session"
    assert inner.path == "cpu/outer/inner"
    assert sum(tensor.bytes for tensor in rest) >= WEIGHT_BYTES
    assert sum(tensor.bytes for tensor in listed) == inner.live_bytes == outer.live_bytes
    assert runtime.memory().live_bytes == outer.live_bytes and other.tensors() == []


def test_releasing_closes_only_the_objects_inside(runtime):
    outer = runtime.memory().nest("twin")
    twin = runtime.memory().nest("twin")
    inside = troupe.Predictor(MODEL, memory=outer.nest())
    batcher = troupe.Batcher(inside)
    beside = troupe.Predictor(MODEL, memory=twin)
    unscoped = troupe.Predictor(MODEL, runtime=runtime)
    result = batcher.run(rows(2))["y"]
    outer.release_all()
    assert [each.closed for each in (inside, batcher, beside, unscoped)] == [
        True,
        True,
        False,
        False,
    ]
    assert shapes_left(outer, 1) in ([], [result.shape]) and (result == 2).all()
    del result
    assert shapes_left(outer, 0) == [] and outer.peak_bytes >= WEIGHT_BYTES
    runtime.memory().release_all()
    assert beside.closed and unscoped.closed and shapes_left(runtime.memory(), 0) == []


def test_a_scope_does_not_keep_its_objects_alive(runtime):
    scope = runtime.memory().nest()
    predictor = weakref.ref(troupe.Predictor(MODEL, memory=scope))
    assert predictor() is None and runtime._members == {}


def test_trimming_frees_working_memory_and_keeps_the_model(runtime, data):
    scope = runtime.memory().nest()
    predictor = troupe.Predictor(data / "onnx" / "mlp" / "model.onnx", memory=scope)
    x = np.load(data / "onnx" / "mlp" / "in_x.npy").repeat(1000, axis=0)
    expected = predictor.run({"x": x})["probabilities"].copy()
    before = scope.live_bytes
    scope.trim()
    assert 0 < scope.live_bytes < before
    np.testing.assert_array_equal(predictor.run({"x": x})["probabilities"], expected)


def test_an_outer_limit_binds_an_inner_scope(runtime):
    with troupe.MemoryScope("small", 4 * WEIGHT_BYTES, runtime=runtime) as scope:
        predictor = troupe.Predictor(MODEL, memory=scope.nest())
        with pytest.raises(MemoryError, match="cpu/small"):
            predictor.run(rows(4 * WIDTH))
        assert predictor.run(rows(1))["y"][0, 0] == 2
    assert shapes_left(scope, 0) == [] and scope.peak_bytes <= 4 * WEIGHT_BYTES


def test_bad_arguments_are_named(runtime):
    with pytest.raises(ValueError, match="max_bytes"):
        runtime.memory().nest(max_bytes=-1)
    with pytest.raises(TypeError, match="name"):
        runtime.memory().nest(100)
    with pytest.raises(ValueError, match="cuda:N"):
        runtime.memory("gpu")
    with pytest.raises(ValueError, match="another runtime"):
        troupe.Predictor(MODEL, memory=troupe.MemoryScope(), runtime=runtime)
