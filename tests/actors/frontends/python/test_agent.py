"""Learning, acting, evaluating, exporting and resuming."""

import io
import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
from environments import Choose, Recall, Structured, play
from small_models import shapes_left

import troupe
from troupe.rl import Agent, Options, _options

QUICK = {"hidden": [16], "rate": 0.01, "rollout": 16}


def test_onnxruntime_plays_the_exported_policy_to_the_same_returns(tmp_path):
    agent = Agent(lambda: gymnasium.make("CartPole-v1"), seed=1)
    status = agent.learn(8000)
    assert status.steps == agent.steps == 8192 and status.mean_return > 50
    session = onnxruntime.InferenceSession(agent.export(tmp_path / "policy.onnx"))

    def exported(observation, *_):
        return session.run(["action"], {"observations": observation[None]})[0][0]

    env, returns = gymnasium.make("CartPole-v1"), agent.evaluate(3, seed=7).returns
    assert play(env, exported, 3, seed=7) == returns
    assert play(env, lambda observation, *_: agent.predict(observation), 3, seed=7) == returns


@pytest.mark.parametrize("algorithm", ["ppo", "impala", "a3c", "dqn"])
def test_each_algorithm_learns_to_choose(algorithm):
    more = {"learning_starts": 100, "exploration_steps": 500} if algorithm == "dqn" else {}
    agent = Agent(Choose, algorithm=algorithm, gamma=0.1, envs=4, **QUICK, **more)
    agent.learn(4000)
    assert agent.evaluate(5) == troupe.rl.Evaluation([5.0] * 5, steps=25)
    assert agent.predict(np.eye(3)).tolist() == [0, 1, 2]


@pytest.mark.parametrize("algorithm", ["sac", "td3"])
def test_off_policy_algorithms_keep_their_replay_from_call_to_call(algorithm):
    agent = Agent("Pendulum-v1", algorithm=algorithm, hidden=[8], minibatch=8, learning_starts=100)
    assert not agent.learn(64).losses
    assert agent.learn(64).losses
    action = agent.predict([1, 0, 0])
    assert action.shape == (1,) and action.dtype == np.float32 and abs(action[0]) <= 2


def test_a_seed_gives_one_policy_wherever_the_environments_run(tmp_path):
    def trained(seed, processes):
        agent = Agent(Choose, seed=seed, workers=2, processes=processes, **QUICK)
        agent.learn(500)
        return agent.export(tmp_path / "policy.onnx").read_bytes()

    assert trained(1, False) == trained(1, True) != trained(2, False)


def test_named_observations_masks_and_mixed_actions():
    agent = Agent(Structured, **QUICK)
    agent.learn(500)

    def choose(observation, info, _, deterministic=True):
        mask = info["action_mask"]
        return agent.predict(observation, action_mask=mask, deterministic=deterministic)

    expected = agent.evaluate(3, seed=1).returns
    assert play(Structured(), choose, 3, seed=1) == pytest.approx(expected)
    assert play(Structured(), lambda *seen: choose(*seen, False), 3, seed=1) != expected

    vector = gymnasium.vector.SyncVectorEnv([Structured] * 3)
    observations, info = vector.reset(seed=0)
    vector.step(agent.predict(observations, action_mask=info["action_mask"]))
    with pytest.raises(ValueError, match="predict needs action_mask"):
        agent.predict(observations)
    with pytest.raises(ValueError, match="lacks the key 'place'"):
        agent.predict({"kind": 1}, action_mask=[1, 1, 1])
    with pytest.raises(TypeError, match="must be a dict"):
        agent.predict([1, 0, 0], action_mask=[1, 1, 1])


def test_a_recurrent_policy_remembers_in_predict():
    agent = Agent(Recall, model="lstm", lstm_units=16, rate=0.01, rollout=16, minibatch=64)
    agent.learn(4000)
    returns = play(Recall(), lambda seen, _, first: agent.predict(seen, episode_start=first), 20, 0)
    assert returns == [1] * 20
    with pytest.raises(ValueError, match="needs episode_start"):
        agent.predict(np.zeros(3))
    with pytest.raises(ValueError, match="has not seen that episode start"):
        agent.predict(np.zeros((2, 3)), episode_start=[True, False])


def test_a_log_directory_resumes_with_its_settings(tmp_path, read_logs):
    first = Agent(Choose, logdir=tmp_path, **QUICK)
    first.learn(1024, eval_every=512, eval_episodes=2)
    assert {"model.onnx", "best.onnx", "best.safetensors"} <= {f.name for f in tmp_path.iterdir()}

    second = Agent(Choose, logdir=tmp_path)
    assert second.steps == 1024 and second.options == first.options
    assert (
        second.export(tmp_path / "again.onnx").read_bytes()
        == (tmp_path / "model.onnx").read_bytes()
    )
    assert second.learn(total_steps=1000).steps == 1024
    status = second.learn(256)
    assert (status.resumed_from_step, status.steps) == (1024, 1280)
    assert read_logs(tmp_path).Scalars("return/mean")[-1].step == 1280

    with pytest.raises(FileExistsError, match="does not come from"):
        first.learn(1)
    with pytest.raises(ValueError, match="algorithm is ppo, not a3c"):
        Agent(Choose, logdir=tmp_path, algorithm="a3c")
    with pytest.raises(ValueError, match="env is python:Choose, not python:Recall"):
        Agent(Recall, logdir=tmp_path)


def test_a_policy_from_pytorch_learns_and_resumes_without_its_file(tmp_path, data):
    network = Path(shutil.copy(data / "onnx_policies" / "logits.onnx", tmp_path))
    session = onnxruntime.InferenceSession(network)
    rows = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    logits = session.run(None, {session.get_inputs()[0].name: rows})[0]
    agent = Agent("CartPole-v1", model=network, logdir=tmp_path / "run")
    assert np.array_equal(agent.predict(rows), logits.argmax(axis=1))
    assert agent.learn(10_000).mean_return > 40
    network.unlink()
    resumed = Agent("CartPole-v1", logdir=tmp_path / "run")
    assert np.array_equal(resumed.predict(rows), agent.predict(rows))
    assert resumed.learn(1).steps > agent.steps


def test_a_checkpoint_starts_an_agent_on_another_environment(tmp_path):
    Agent(Choose, logdir=tmp_path / "short", gamma=0.1, **QUICK).learn(3000)
    longer = Agent(lambda: Choose(9), checkpoint=tmp_path / "short", logdir=tmp_path / "long")
    assert longer.evaluate(2).mean_return == 9
    assert longer.evaluate(2, env=Choose(7)).mean_return == 7
    assert longer.learn(0).steps == Agent(Choose, logdir=tmp_path / "long").steps > 0
    status = Agent(lambda: Choose(2), checkpoint=tmp_path / "short").learn(500, target_return=3)
    assert not status.solved and status.mean_return <= 2 and status.episodes < 300
    with pytest.raises(FileNotFoundError):
        Agent(Choose, checkpoint=tmp_path / "absent")
    with pytest.raises(ValueError, match="observations"):
        longer.evaluate(env="CartPole-v1")


def test_the_command_evaluates_what_python_has_trained(tmp_path):
    agent = Agent("CartPole-v1", env_args={"max_episode_steps": 30}, logdir=tmp_path)
    agent.learn(1000)
    command = [sys.executable, "-m", "troupe", "rl", "--eval", tmp_path, "--episodes=4", "--json"]
    printed = subprocess.run(command, check=True, capture_output=True).stdout
    assert json.loads(printed)["mean_return"] == agent.evaluate(4).mean_return <= 30


def test_learning_ends_at_the_target_or_else_at_the_threshold():
    status = Agent(Choose, gamma=0.1, **QUICK).learn(10**6, target_return=4.5)
    assert status.solved and status.mean_return >= 4.5 and status.steps < 10**5
    status = Agent("builtin:CartPole-v1").learn()
    assert status.solved and status.mean_return >= 475


def test_callbacks_see_each_update_and_the_present_weights(tmp_path):
    agent, seen, scores = Agent(Choose, gamma=0.1, **QUICK), [], []

    def until_perfect(status):
        assert agent.steps == status.steps
        scores.append(agent.evaluate(4).mean_return)
        agent.export(tmp_path / "policy.onnx")
        return scores[-1] < 5

    status = agent.learn(10**6, callback=[seen.append, until_perfect])
    assert [one.updates for one in seen] == list(range(1, status.updates + 1))
    assert scores[-1] == 5 and status.steps == seen[-1].steps < 10**5
    assert (tmp_path / "policy.onnx").read_bytes() == agent.export(tmp_path / "last").read_bytes()
    with pytest.raises(RuntimeError, match="already learning"):
        agent.learn(1, callback=lambda _: agent.learn(1))


def test_a_video_needs_frames(tmp_path):
    gymnasium.register("ChooseToWatch-v0", Choose)
    Agent("ChooseToWatch-v0").evaluate(1, video=tmp_path / "a.gif")
    assert (tmp_path / "a.gif").read_bytes().startswith(b"GIF")
    with pytest.raises(ValueError, match='render_mode="rgb_array"'):
        Agent(Choose).evaluate(1, video=tmp_path / "b.gif")


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("place", ["terminal", "notebook", "pipe"])
def test_the_bar_shows_where_someone_watches(place, monkeypatch):
    agent, shown = Agent(Choose, **QUICK), Terminal() if place == "terminal" else io.StringIO()
    monkeypatch.setattr(sys, "stderr", shown)
    if place == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    threads = threading.enumerate()
    agent.learn(2000)
    assert ("100%" in shown.getvalue() and "return " in shown.getvalue()) == (place != "pipe")
    assert threading.enumerate() == threads


def test_every_flag_of_the_command_is_an_option():
    named_apart = {"env", "env_args", "wrappers"}
    assert set(_options.SETTINGS) == set(Options.__annotations__) | named_apart


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"learning_rate": 0.1}, TypeError, "Did you mean 'rate'"),
        ({"gama": 0.1}, TypeError, "Did you mean 'gamma'"),
        ({"rate": "fast"}, TypeError, "rate must be a number"),
        ({"epochs": 1.5}, ValueError, "epochs must be a whole number"),
        ({"normalize": "no"}, TypeError, "True or False"),
        ({"hidden": 64}, TypeError, "list of widths"),
        ({"gae_lambda": 2}, ValueError, "gae_lambda.*from 0 to 1"),
        ({"tau": 0.1}, ValueError, "tau does not apply to algorithm ppo"),
        ({"algorithm": "sac"}, ValueError, "algorithm sac"),
        ({"algorithm": "ddpg"}, ValueError, "is not ppo"),
        ({"device": "tpu"}, ValueError, "is not cpu, cuda or cuda:N"),
        ({"wrappers": ["TimeLimit(3)"]}, ValueError, "only to a Gymnasium id"),
    ],
)
def test_bad_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        Agent(Choose, **options)


def seeing(space):
    def make():
        return gymnasium.wrappers.TransformObservation(Choose(), lambda _: space.sample(), space)

    return make


IMAGE = gymnasium.spaces.Box(0, 255, (6, 5, 3), np.uint8)


@pytest.mark.parametrize(
    ("make", "observation", "error", "message"),
    [
        (Choose, [0, 1], ValueError, r"shape \(2,\)"),
        (Choose, [0, 1, np.nan], ValueError, "not finite"),
        (Choose, "abc", TypeError, "must be numbers"),
        (Choose, (np.zeros(3), {}), TypeError, "without the info"),
        ("CartPole-v1", np.zeros((2, 2)), ValueError, r"shape \(2, 2\)"),
        ("FrozenLake-v1", -1, ValueError, "does not hold"),
        (seeing(IMAGE), np.zeros((3, 6, 5), np.uint8), ValueError, r"not \(6, 5, 3\)"),
        (seeing(IMAGE), np.full((6, 5, 3), 0.5), ValueError, "does not hold"),
        (seeing(IMAGE), np.full((2, 6, 5, 3), 256), ValueError, "does not hold"),
    ],
)
def test_bad_observations_are_refused(make, observation, error, message):
    with pytest.raises(error, match=message):
        Agent(make).predict(observation)


def test_an_environment_whose_axes_are_not_those_of_its_space_is_refused():
    first = np.zeros((3, 6, 5), np.uint8)
    with pytest.raises(ValueError, match=r"shape \(3, 6, 5\), not \(6, 5, 3\)"):
        Agent(lambda: gymnasium.wrappers.TransformObservation(Choose(), lambda _: first, IMAGE))


def test_no_seed_is_a_random_one_that_resumes(tmp_path):
    agent = Agent(Choose, seed=None, logdir=tmp_path)
    agent.learn(0)
    assert agent.options["seed"] == Agent(Choose, seed=None, logdir=tmp_path).options["seed"]
    assert agent.options["seed"] != Agent(Choose, seed=None).options["seed"]


def test_closing_frees_the_memory():
    with troupe.Runtime(threads=1) as runtime:
        agent = Agent(Choose, algorithm="dqn", learning_starts=10, runtime=runtime)
        agent.learn(200)
        assert runtime.memory().live_bytes > 100_000
        runtime.memory().release_all()
        assert shapes_left(runtime.memory(), 0) == []
        with pytest.raises(ValueError, match="closed"):
            agent.learn(1)
