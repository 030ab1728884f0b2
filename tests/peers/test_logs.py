"""TensorBoard's own reader must see what troupe logs."""

import json
import subprocess

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata


def load(folder):
    return EventAccumulator(str(folder)).Reload()


def test_each_kind_of_summary(data):
    run = load(data / "release-0.1" / "library" / "logs")
    assert [(point.step, point.value) for point in run.Scalars("scalar")] == [(1, 0.5)]
    assert run.Histograms("histogram")[0].histogram_value.sum == 6.5
    assert b"words" in run.Tensors("text")[0].tensor_proto.string_val[0]
    assert (run.Images("image")[0].height, run.Images("image")[0].width) == (1, 2)
    assert {"x", "w"} <= {node.name for node in run.Graph().node}


def test_a_resumed_training_has_each_epoch_once(programs, data, tmp_path):
    train = [programs / "troupe", "train", "--data", data / "datasets" / "table.csv", "--json"]
    for epochs in ("2", "4"):
        result = json.loads(subprocess.check_output([*train, "--logdir", tmp_path, "--epochs", epochs]))
    losses = load(tmp_path).Scalars("loss/test")
    assert [point.step for point in losses] == [1, 2, 3, 4]
    assert losses[-1].value == pytest.approx(result["loss"])


def test_an_agents_settings_are_in_the_hparams_table(programs, tmp_path):
    rl = [programs / "troupe", "rl", "--steps", "256", "--gamma", "0.75", "--logdir", tmp_path]
    subprocess.run(rl, check=True)
    content = load(tmp_path).PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    assert metadata.parse_session_start_info_plugin_data(content).hparams["gamma"].number_value == 0.75
