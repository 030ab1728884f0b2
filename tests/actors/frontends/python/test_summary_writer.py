"""What TensorBoard's own reader gets from `troupe.SummaryWriter`."""

import io
import os
import re
import socket
import time
from dataclasses import astuple

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.plugins.hparams import api_pb2, metadata

import troupe


@pytest.fixture
def writer(tmp_path):
    with troupe.SummaryWriter(tmp_path) as writer:
        yield writer


@pytest.fixture
def logged(writer, read_logs, tmp_path):
    def read(run=""):
        writer.flush()
        return read_logs(tmp_path / run)

    return read


def points(run, tag="x"):
    return [(point.step, point.value) for point in run.Scalars(tag)]


def picture(run):
    return np.asarray(Image.open(io.BytesIO(run.Images("x")[-1].encoded_image_string)))


class OnlyDLPack:
    def __init__(self, array):
        self.shape = array.shape
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_a_scalar_and_its_step_may_be_of_any_numeric_type(writer, logged):
    forms = [float, int, np.float16, np.float32, np.float64, np.uint8, np.array]
    forms += [lambda n: np.full((1, 1), n), lambda n: OnlyDLPack(np.array([n]))]
    for number, form in enumerate(forms):
        writer.add_scalar("x", form(number), form(number))
    writer.add_scalar("y", True)
    writer.add_scalar("y", -np.inf, 2**40)
    assert points(logged()) == [(n, n) for n in range(len(forms))]
    assert points(logged(), "y") == [(0, 1), (2**40, -np.inf)]


def test_an_event_bears_its_walltime_or_the_time_of_logging(writer, logged):
    start = time.time()
    writer.add_scalar("x", 1.0, 0, 12.5)
    writer.add_scalar("x", 1.0, 1)
    writer.add_histogram("h", [1], walltime=1e12)
    writer.add_image("i", np.zeros((1, 1, 1)), walltime=0)
    writer.add_text("t", "", walltime=7)
    run = logged()
    assert run.Scalars("x")[0].wall_time == 12.5
    assert start - 1 < run.Scalars("x")[1].wall_time < time.time() + 1
    others = run.Histograms("h") + run.Images("i") + run.Tensors("t/text_summary")
    assert [event.wall_time for event in others] == [1e12, 0, 7]


def test_new_style_scalars_are_tensors(writer, logged):
    writer.add_scalar("x", 0.1, 0, new_style=True)
    writer.add_scalar("x", 0.1, 1, new_style=True, double_precision=True)
    single, double = (event.tensor_proto for event in logged().Tensors("x"))
    assert (single.float_val, double.double_val) == ([np.float32(0.1)], [0.1])
    assert logged().SummaryMetadata("x").plugin_data.plugin_name == "scalars"


def test_each_curve_of_add_scalars_is_a_run(writer, logged):
    writer.add_scalars("loss/all", {"train": 1, "test": np.float32(2)}, 5)
    assert points(logged("loss_all_train"), "loss/all") == [(5, 1)]
    assert points(logged("loss_all_test"), "loss/all") == [(5, 2)]


@pytest.mark.parametrize(
    ("options", "limits", "counts"),
    [
        ({"bins": 4}, [0, 1, 2, 3, 4], [0, 1, 2, 0, 1]),
        ({"bins": 4, "max_bins": 2}, [0, 2, 4], [0, 3, 1]),
        ({"bins": [-9, -1, 2, 5, 9]}, [-1, 2, 5], [0, 3, 1]),
        ({"bins": "sqrt"}, [0, 2, 4], [0, 3, 1]),
    ],
)
def test_a_histogram_has_the_bins_that_were_asked_for(writer, logged, options, limits, counts):
    writer.add_histogram("x", np.array([[0, 1], [1, 4]]), **options)
    found = logged().Histograms("x")[0].histogram_value
    assert astuple(found) == (0, 4, 4, 6, 18, limits, counts)


def test_the_default_bins_hold_every_finite_value(writer, logged):
    values = np.append(np.random.default_rng(1).normal(size=1000), [1e30, -1e25])
    writer.add_histogram("x", np.append(values, [np.nan, np.inf]), 3)
    writer.add_histogram("x", [np.nan], 4)
    found, empty = (event.histogram_value for event in logged().Histograms("x"))
    assert (found.min, found.max, found.num, empty.num) == (-1e25, 1e30, 1002, 0)
    assert found.bucket[1:] == np.histogram(values, found.bucket_limit)[0].tolist()
    assert sum(found.bucket) == 1002
    assert points(logged(), "x/non_finite") == [(3, 2), (4, 1)]


def test_a_raw_histogram_is_stored_as_it_is(writer, logged):
    writer.add_histogram_raw("x", 1, 2, 3, 4, 6, np.array([1.5, 2]), [2, 1])
    found = logged().Histograms("x")[0].histogram_value
    assert astuple(found) == (1, 2, 3, 4, 6, [1.5, 2], [2, 1])


@pytest.mark.parametrize("dataformats", ["CHW", "HWC", "whc"])
@pytest.mark.parametrize("channels", [3, 4])
def test_an_image_may_have_its_axes_in_any_order(writer, logged, dataformats, channels):
    pixels = np.random.default_rng(1).integers(0, 256, (5, 6, channels), np.uint8)
    given = pixels.transpose(["HWC".index(axis) for axis in dataformats.upper()])
    writer.add_image("x", given, dataformats=dataformats)
    np.testing.assert_array_equal(picture(logged()), pixels)


def test_floats_run_from_0_to_1(writer, logged):
    writer.add_image("x", [[-1, 0.5, 1, 2, np.nan, np.inf]], dataformats="HW")
    assert picture(logged())[0].T.tolist() == [[0, 127, 255, 255, 0, 255]] * 3


def test_a_batch_of_images_is_a_grid_of_eight_columns(writer, logged):
    batch = np.arange(1, 11, dtype=np.uint8).reshape(10, 1, 1, 1) * np.ones((1, 2, 3), np.uint8)
    writer.add_images("x", batch)
    cells = [[1, 2, 3, 4, 5, 6, 7, 8], [9, 10, 0, 0, 0, 0, 0, 0]]
    np.testing.assert_array_equal(picture(logged())[..., 0], np.kron(cells, np.ones((2, 3))))


def test_a_row_of_large_images_fits(writer, logged):
    writer.add_images("x", np.zeros((8, 3, 2, 1920), np.uint8))
    assert picture(logged()).shape == (2, 8 * 1920, 3)


def test_text_is_markdown_unless_it_is_verbatim(writer, logged):
    writer.add_text("é", "|a|\n|-|", 0)
    writer.add_text("é", "|a|\n|-|", 1, verbatim=True)
    texts = [event.tensor_proto.string_val[0] for event in logged().Tensors("é/text_summary")]
    assert texts == [b"|a|\n|-|", b"    |a|\n    |-|"]


@pytest.mark.parametrize("run_name", ["row", "."])
def test_hyperparameters_are_a_row_of_the_table(writer, logged, run_name):
    settings = {"rate": np.float64(0.5), "layers": 2, "name": "adam", "on": True, "unset": None}
    writer.add_hparams(settings, {"x": 0.25}, {"layers": [1, 2]}, run_name, 9)
    run = logged(run_name)
    content = run.PluginTagToContent("hparams")
    row = metadata.parse_session_start_info_plugin_data(content[metadata.SESSION_START_INFO_TAG])
    values = {name: value.ListFields()[0][1] for name, value in row.hparams.items()}
    assert values == {"rate": 0.5, "layers": 2, "name": "adam", "on": True} and values["on"] is True
    table = metadata.parse_experiment_plugin_data(content[metadata.EXPERIMENT_TAG])
    domains = {column.name: list(column.domain_discrete) for column in table.hparam_infos}
    assert domains == {"rate": [], "layers": [1, 2], "name": [], "on": []}
    assert [metric.name.tag for metric in table.metric_infos] == ["x"]
    end = metadata.parse_session_end_info_plugin_data(content[metadata.SESSION_END_INFO_TAG])
    assert end.status == api_pb2.STATUS_SUCCESS
    assert points(run) == [(9, 0.25)]


def test_purge_step_hides_what_an_earlier_job_logged_from_there_on(tmp_path):
    for purge_step, steps in [(None, range(5)), (3, [3])]:
        with troupe.SummaryWriter(tmp_path, purge_step=purge_step) as writer:
            for step in steps:
                writer.add_scalar("x", step, step)
    run = plugin_event_accumulator.EventAccumulator(str(tmp_path)).Reload()
    assert [event.step for event in run.Tensors("x")] == [0, 1, 2, 3]


def test_the_default_folder_stays_put_when_the_working_directory_changes(
    tmp_path, monkeypatch, read_logs
):
    monkeypatch.chdir(tmp_path)
    with troupe.SummaryWriter(comment="-try", filename_suffix=".mine") as writer:
        name = rf"runs/\w+\d\d_\d\d-\d\d-\d\d_{re.escape(socket.gethostname())}-try"
        assert re.fullmatch(name, writer.get_logdir()) and os.path.isdir(writer.log_dir)
        monkeypatch.chdir("runs")
        writer.add_scalar("x", 1)
    assert [file.suffix for file in (tmp_path / writer.log_dir).iterdir()] == [".mine"]
    assert points(read_logs(tmp_path / writer.log_dir)) == [(0, 1)]


def test_logging_after_close_starts_a_later_file(tmp_path, read_logs):
    writer = troupe.SummaryWriter(tmp_path, filename_suffix="9")
    for step in range(3):
        writer.add_scalar("x", 1, step)
        writer.close()
        writer.close()
    assert len(list(tmp_path.iterdir())) == 3
    assert points(read_logs(tmp_path)) == [(0, 1), (1, 1), (2, 1)]


def test_lost_events_fail_the_next_flush(tmp_path):
    writer = troupe.SummaryWriter(tmp_path / "logs")
    (tmp_path / "logs").rmdir()
    (tmp_path / "logs").touch()
    writer.add_scalar("x", 1)
    with pytest.raises(OSError, match="lost 1 events"):
        writer.close()


@pytest.mark.parametrize(
    ("method", "arguments", "error", "words"),
    [
        ("add_scalar", (1, 1.0), TypeError, "a tag must be a str"),
        ("add_scalar", (None, 1.0), TypeError, "a tag must be a str"),
        ("add_scalar", ("", 1.0), ValueError, "not empty"),
        ("add_scalar", ("\ud800", 1.0), ValueError, "surrogates"),
        ("add_scalar", ("x", "1"), TypeError, "a number is needed, not str"),
        ("add_scalar", ("x", None), TypeError, "a number is needed"),
        ("add_scalar", ("x", np.complex64(1j)), TypeError, "not complex"),
        ("add_scalar", ("x", np.zeros(2)), ValueError, r"shape \(2,\)"),
        ("add_scalar", ("x", 1.0, "1"), TypeError, "a step must be an integer"),
        ("add_scalar", ("x", 1.0, 2**63), ValueError, "64-bit"),
        ("add_scalar", ("x", 1.0, 0, np.nan), ValueError, "finite"),
        ("add_scalars", ("x", {"a/../../b": 1}), ValueError, "cannot be a run"),
        ("add_scalars", ("x", [1]), TypeError, "must be a dict"),
        ("add_histogram", ("x", []), ValueError, "at least one value"),
        ("add_histogram", ("x", ["a"]), TypeError, "not an array of numbers"),
        ("add_histogram", ("x", [5], 0, [0, 1]), ValueError, "none is inside"),
        ("add_histogram_raw", ("x", 0, 0, 0, 0, 0, [1], [1, 2]), ValueError, "one limit for each"),
        ("add_image", ("x", np.zeros((8, 8, 3))), ValueError, "dataformats"),
        ("add_image", ("x", np.zeros((8, 8))), ValueError, r"shape \(8, 8\)"),
        ("add_image", ("x", np.zeros((1, 1, 1)), 0, None, "HHC"), ValueError, "HHC"),
        ("add_image", ("x", np.zeros((1, 1, 65537))), ValueError, "sides from 1 to 65536"),
        ("add_text", ("x", b"a"), TypeError, "must be a str"),
        ("add_hparams", ({"a": [1]}, {}), TypeError, "'a' must be a bool, a number or a str"),
        ("add_hparams", ({"a": 1}, {}, {"a": ["b"]}, "."), TypeError, "another type"),
        ("add_hparams", ({"a": 1}, {}, {"b": [1]}, "."), ValueError, "not a hyper-parameter"),
    ],
)
def test_a_bad_argument_is_named_and_logs_nothing(
    writer, tmp_path, method, arguments, error, words
):
    with pytest.raises(error, match=words):
        getattr(writer, method)(*arguments)
    writer.flush()
    assert list(tmp_path.iterdir()) == []


def test_a_bad_folder_or_suffix_is_refused_at_once(tmp_path):
    with pytest.raises(ValueError, match="URL"):
        troupe.SummaryWriter("s3://bucket/logs")
    with pytest.raises(ValueError, match="slash"):
        troupe.SummaryWriter(tmp_path, filename_suffix="/../x")
    (tmp_path / "file").touch()
    with pytest.raises(OSError):
        troupe.SummaryWriter(tmp_path / "file" / "logs")


def test_ctrl_c_ends_a_wait_for_a_stuck_disk(run_python):
    run_python(
        """
    import glob, os, signal, troupe
    writer = troupe.SummaryWriter("logs")
    writer.add_scalar("x", 1)
    writer.flush()
    (file,) = glob.glob("logs/*")
    os.remove(file)
    os.mkfifo(file)  # Opening it blocks until there is a reader.
    writer.add_scalar("x", 1)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        writer.flush()
    except KeyboardInterrupt:
        os._exit(7)
    """,
        status=7,
    )
