"""What a predictor takes as an input, and what its outputs are."""

import array
import ctypes
import gc
import sys
import weakref
from collections import UserDict

import numpy as np
import pytest
from small_models import TYPES, model, scaling, shapes_left, unary

import troupe


class OnlyDLPack:
    def __init__(self, elements, device=(1, 0)):
        self.__dlpack__ = elements.__dlpack__
        self.__dlpack_device__ = lambda: device


def echo(value, dtype="float32"):
    return troupe.Predictor(unary(dtype=dtype)).run({"x": value})["y"]


def layouts(dtype):
    whole = np.random.default_rng(0).integers(0, 100, (4, 6)).astype(dtype)
    misaligned = np.frombuffer(b"\0" + whole.tobytes(), dtype, offset=1)
    views = [whole.T, whole[::-1, ::-2], whole[1, 2, ...], whole[:0], whole[:, :0], whole[:, 3]]
    return [whole, *views, misaligned, np.broadcast_to(whole[0], (3, 6))]


@pytest.mark.parametrize("dtype", [name for name in TYPES if name != "bfloat16"])
def test_every_type_comes_back_from_every_layout(dtype):
    predictor = troupe.Predictor(unary(dtype=dtype))
    for given in layouts(dtype):
        swapped = given.astype(given.dtype.newbyteorder())
        for form in (given, swapped, memoryview(given), OnlyDLPack(given), given.tolist()):
            got = predictor.run({"x": form})["y"]
            expected = np.array(form, dtype) if isinstance(form, list) else given
            np.testing.assert_array_equal(got, expected, strict=True)
            assert got.dtype.type is given.dtype.type and got.flags.writeable


def test_other_buffers_and_scalars_are_read():
    assert echo(array.array("f", [1, 2])).tolist() == [1, 2]
    assert echo((ctypes.c_float * 2 * 1)((1, 2))).tolist() == [[1, 2]]
    assert echo(b"ab", "uint8").tolist() == [97, 98]
    assert echo(np.float32(2.5)).shape == ()
    assert echo(3) == 3
    assert echo(range(3), "int8").tolist() == [0, 1, 2]
    assert troupe.Predictor(unary()).run(UserDict(x=[1]))["y"] == 1


def test_bfloat16_travels_as_float32():
    got = echo(np.array([1.5, 1 + 2**-10], np.float32), "bfloat16")
    np.testing.assert_array_equal(got, np.array([1.5, 1], np.float32), strict=True)


@pytest.mark.parametrize(
    "value, dtype, kind, words",
    [
        (np.zeros(2), "float32", TypeError, r"float32, but is of float64.*astype\(.float32"),
        (np.float64(1), "float32", TypeError, "float64"),
        (np.zeros(2, np.int32), "int64", TypeError, "int64, but is of int32"),
        ([1.5], "int64", TypeError, "int64, but is of float64"),
        ([1, 300], "uint8", ValueError, "300 is outside the range of uint8"),
        ([2], "bool", TypeError, "bool, but is of int64"),
        ([[1], [1, 2]], "float32", ValueError, "inhomogeneous"),
        ("text", "float32", TypeError, "str"),
        (None, "float32", TypeError, "NoneType"),
        (np.zeros(2, np.complex64), "float32", TypeError, "complex64"),
        (np.zeros(2, "M8[s]"), "int64", TypeError, "datetime64"),
        (np.zeros(2, object), "float32", TypeError, "object"),
        (OnlyDLPack(np.zeros(2, np.complex64)), "float32", TypeError, "code 5"),
        (OnlyDLPack(np.zeros(2, np.float32), device=(2, 0)), "float32", ValueError, r"\.cpu\(\)"),
        (np.zeros((1,) * 9, np.float32), "float32", ValueError, "8"),
    ],
)
def test_a_wrong_value_is_refused_with_the_name_of_its_input(value, dtype, kind, words):
    with pytest.raises(kind, match=f'the input "x".*{words}'):
        echo(value, dtype)


def test_an_exception_of_the_array_itself_comes_back():
    class Broken:
        def __array__(self, dtype=None, copy=None):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        echo(Broken())


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, OnlyDLPack])
def test_an_input_is_read_in_place_and_then_let_go(wrap):
    predictor = troupe.Predictor(unary("Neg", shape=[2]))
    given = np.ones(2, np.float32)
    references = sys.getrefcount(given)
    call = predictor._native.run({"x": wrap(given)})
    given[0] = 5  # A copy would have missed this.
    assert call.wait()["y"].tolist() == [-5, -1]
    assert sys.getrefcount(given) == references


def test_an_input_outlives_its_last_reference_while_it_is_needed():
    predictor = troupe.Predictor(unary("Neg", shape=["n"]))
    given = np.ones(100_000, np.float32)
    alive = weakref.ref(given)
    call = predictor._native.run({"x": given})
    del given
    assert alive() is not None
    assert (call.wait()["y"] == -1).all()
    assert alive() is None


def test_writing_to_an_output_changes_nothing_else():
    vector = ("float32", [3])
    nodes = [
        ("Identity", "x", "a"),
        ("Identity", "w", "b"),
        ("Neg", "x", "c"),
        ("Identity", "c", "d"),
    ]
    weights = {"w": np.full(3, 2, np.float32)}
    predictor = troupe.Predictor(
        model(nodes, {"x": vector}, dict.fromkeys("dcba", vector), weights)
    )
    given = np.ones(3, np.float32)
    for _ in range(3):
        outputs = predictor.run({"x": given})
        assert list(outputs) == list("dcba")
        for output, expected in zip(outputs.values(), (-1, -1, 2, 1)):
            assert (output == expected).all()
            output[...] = 9
        assert (given == 1).all()


def test_an_output_is_not_copied_and_outlives_its_runtime():
    with troupe.Runtime(1) as runtime:
        scope = troupe.MemoryScope(runtime=runtime)
        predictor = troupe.Predictor(scaling(2), memory=scope)
        output = predictor.run({"x": np.ones((1000, 3), np.float32)})["y"]
        predictor.close()
        assert shapes_left(scope, 1) == [(1000, 3)]
    del predictor, scope, runtime
    gc.collect()
    assert (output == 2).all()
