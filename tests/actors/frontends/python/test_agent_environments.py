"""The forms that an environment may take, where it runs, and how its failures come back."""

import logging
import os
import signal
import threading
import traceback
from functools import partial

import gymnasium
import numpy as np
import pytest
from environments import Choose, SimulatorError, die_once, raise_at
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from troupe.rl import Agent

QUICK = {"hidden": [16], "rate": 0.01, "rollout": 16, "gamma": 0.1}
UNEVEN = [partial(Choose, length) for length in (3, 4, 5, 4)]


class NoPartialReset(gymnasium.vector.VectorWrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Choose(3),
        *(partial(SyncVectorEnv, UNEVEN, autoreset_mode=mode) for mode in AutoresetMode),
        lambda: RecordEpisodeStatistics(SyncVectorEnv(UNEVEN)),
        lambda: NoPartialReset(SyncVectorEnv(UNEVEN)),
    ],
)
@pytest.mark.parametrize("is_made", [True, False])
def test_an_environment_may_be_made_or_come_from_a_factory(make, is_made):
    agent = Agent(make() if is_made else make, **QUICK)
    assert agent.learn(2000, eval_every=1000, eval_episodes=2).eval_return == 3
    assert agent.evaluate(4).returns == [3] * 4


def test_gymnasiums_own_vector_learns_from_true_transitions_alone():
    status = Agent(gymnasium.make_vec("CartPole-v1", 4), seed=1).learn(6000)
    assert status.mean_return > 40
    with pytest.raises(ValueError, match="the vector has 4 environments"):
        Agent(gymnasium.make_vec("CartPole-v1", 4), envs=2)


def test_a_vector_that_cannot_be_copied_still_learns_and_evaluates():
    vector = AsyncVectorEnv(UNEVEN[:2], context="spawn")
    with Agent(vector, **QUICK) as agent:
        agent.learn(1000)
        assert agent.evaluate(2).returns == [3, 3]
        with pytest.raises(ValueError, match="Pass a function that makes the environment"):
            agent.learn(100, eval_every=10)
    assert not vector.closed
    vector.close()


@pytest.mark.parametrize("processes", [False, True])
def test_an_id_takes_arguments_and_wrappers_of_any_kind(processes):
    gymnasium.register(name := f"Choose{processes}-v0", Choose)
    doubled = partial(gymnasium.wrappers.TransformReward, func=lambda reward: 2)
    arguments = {"length": np.int64(9), "on_step": lambda env: None}
    wrappers = ["TimeLimit(7)", doubled]
    agent = Agent(name, env_args=arguments, wrappers=wrappers, processes=processes)
    assert agent.evaluate(1).returns == [14]


def test_environments_are_made_once_run_on_the_calling_thread_and_are_closed():
    made = []
    with Agent(lambda: made.append(Choose()) or made[-1], envs=2, workers=2, **QUICK) as agent:
        agent.learn(200)
        agent.evaluate(1)
        agent.learn(200)
        assert len(made) == 4 and not any(env.is_closed for env in made)
    assert all(env.is_closed and env.threads == {threading.get_ident()} for env in made)


def test_bad_factories_are_refused():
    one = Choose()
    with pytest.raises(ValueError, match="same environment twice"):
        Agent(lambda: one).learn(1)
    with pytest.raises(TypeError, match="gave a NoneType"):
        Agent(lambda: None)
    with pytest.raises(TypeError, match="not a int"):
        Agent(3)
    with pytest.raises(gymnasium.error.NameNotFound):
        Agent("Absent-v0")
    with pytest.raises(gymnasium.error.NameNotFound):
        Agent("Absent-v0", processes=True)
    lock = threading.Lock()
    with pytest.raises(TypeError, match="cloudpickle must be able"):
        Agent(lambda: lock and Choose(), processes=True)


def test_an_environments_exception_comes_back_as_itself_after_a_checkpoint(tmp_path):
    agent = Agent(
        partial(Choose, on_step=raise_at(40)), logdir=tmp_path, workers=2, envs=1, **QUICK
    )
    with pytest.raises(SimulatorError) as caught:
        agent.learn(1000)
    assert caught.value.args == ("the arm has left the table", 40)
    assert caught.traceback[-1].name == "on_step"
    assert agent.steps == Agent(Choose, logdir=tmp_path).steps == 64
    assert agent.learn(32).steps == 96  # On new environments.
    with pytest.raises(SimulatorError):
        agent.evaluate(10)


def test_a_callbacks_exception_comes_back_as_itself_after_a_checkpoint(tmp_path):
    agent = Agent(Choose, logdir=tmp_path, **QUICK)
    with pytest.raises(ZeroDivisionError) as caught:
        agent.learn(10**6, callback=lambda status: 1 / (status.updates - 2))
    assert caught.traceback[-1].name == "<lambda>"
    assert Agent(Choose, logdir=tmp_path).steps == 256


def test_an_exception_in_a_periodic_evaluation_ends_the_training():
    made = []

    def make():
        made.append(Choose(on_step=raise_at(2) if made else None))
        return made[-1]

    agent = Agent(make, workers=1, envs=1, **QUICK)
    with pytest.raises(SimulatorError):
        agent.learn(10**6, eval_every=32)
    assert agent.steps == 32


def test_a_loss_that_is_not_finite_leaves_the_last_sound_weights():
    scale = [1]
    agent = Agent(
        lambda: gymnasium.wrappers.TransformReward(Choose(), lambda r: r * scale[0]), **QUICK
    )
    steps = agent.learn(3000).steps
    scale[0] = 1e38
    with pytest.raises(RuntimeError, match="Scale the rewards"):
        agent.learn(1000, callback=lambda _: agent.predict(np.eye(3)))
    assert agent.steps == steps and agent.predict(np.eye(3)).tolist() == [0, 1, 2]


def test_a_simulator_that_dies_is_restarted(tmp_path, caplog):
    make = partial(Choose, on_step=die_once(tmp_path / "died"))
    with caplog.at_level(logging.WARNING, "troupe"):
        status = Agent(make, processes=True, workers=1, **QUICK).learn(1000)
    assert status.restarts == 1 and status.steps >= 1000
    assert "was killed by signal 9" in caplog.text


def test_a_simulator_that_always_fails_gives_its_exception_and_traceback(tmp_path):
    marker = tmp_path / "broken"

    def on_step(env):
        if marker.exists():
            raise SimulatorError("no licence")

    agent = Agent(
        lambda: Choose(on_step=on_step), processes=True, workers=1, logdir=tmp_path, **QUICK
    )
    with pytest.raises(SimulatorError, match="no licence") as caught:
        agent.learn(10**6, callback=lambda _: marker.touch())
    assert ", in on_step" in "".join(traceback.format_exception(caught.value))
    assert Agent(Choose, logdir=tmp_path).steps == agent.steps == 128


def test_a_simulator_that_hangs_misses_its_deadline():
    with pytest.raises(TimeoutError, match="has not started in 0.1 s"):
        Agent(signal.pause, processes=True, step_deadline=0.1)


def test_another_thread_can_predict_and_stop():
    has_stepped = threading.Event()
    agent = Agent(lambda: Choose(on_step=lambda _: has_stepped.set()), **QUICK)
    results = []
    learner = threading.Thread(target=lambda: results.append(agent.learn(10**12)))
    learner.start()
    has_stepped.wait()
    assert agent.predict([0, 0, 1]) in range(3)
    agent.stop()
    learner.join()
    assert results[0].steps == agent.steps


@pytest.mark.parametrize(
    "agent",
    [
        'Agent("CartPole-v1", logdir="run")',
        'Agent("CartPole-v1", logdir="run", processes=True)',
        'Agent("builtin:CartPole-v1", logdir="run", algorithm="impala")',
    ],
)
def test_ctrl_c_saves_a_checkpoint_and_raises(agent, start_python):
    process = start_python(
        f"""
        from troupe.rl import Agent
        agent = {agent}
        try:
            agent.learn(10**12, callback=lambda s: s.updates == 3 and print(flush=True) or None)
        except KeyboardInterrupt:
            assert 0 < agent.steps == {agent}.steps
        else:
            raise SystemExit("not interrupted")
        """
    )
    process.stdout.readline()
    os.killpg(process.pid, signal.SIGINT)
    assert process.communicate(timeout=30) == ("", "") and process.returncode == 0


@pytest.mark.parametrize("processes", [False, True])
@pytest.mark.parametrize("call", ["learn(10**6)", "evaluate()"])
def test_ctrl_c_ends_a_step_that_hangs(call, processes, start_python):
    process = start_python(
        f"""
        import gymnasium, signal, sys
        from troupe.rl import Agent
        def hang(reward):
            print(file=sys.stderr, flush=True)
            while True: signal.pause()
        make = lambda: gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), hang)
        Agent(make, processes={processes}, workers=1).{call}
        """
    )
    process.stderr.readline()
    os.killpg(process.pid, signal.SIGINT)
    assert process.communicate(timeout=30)[1].endswith("KeyboardInterrupt\n")


@pytest.mark.parametrize("processes", [False, True])
def test_the_interpreter_leaves_while_daemon_threads_learn(processes, run_python):
    done = run_python(
        f"""
        import threading
        from troupe.rl import Agent
        started = threading.Semaphore(0)
        def learn(algorithm):
            agent = Agent("CartPole-v1", algorithm=algorithm, processes={processes}, workers=1)
            agent.learn(10**12, callback=lambda s: s.updates == 1 and started.release() or None)
        for algorithm in "ppo", "impala":
            threading.Thread(target=learn, args=[algorithm], daemon=True).start()
        started.acquire(), started.acquire()
        """
    )
    assert done.stderr == ""


def test_a_sweep_trains_in_forked_children(run_python):
    done = run_python(
        """
        import multiprocessing
        from troupe.rl import Agent
        def trial(seed):
            return Agent("CartPole-v1", seed=seed).learn(1000).mean_return
        kept = Agent("CartPole-v1")
        here = [trial(1), trial(2)]
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map(trial, [1, 2]) == here
        kept.learn(100)
        """
    )
    assert done.stderr == ""
