"""Exceptions, crashes, Ctrl-C, other threads, forks and exits, while an agent learns."""

import logging
import os
import signal
import sys
import threading
import traceback
from functools import partial

import gymnasium
import numpy as np
import pytest
from environments import Choose, SimulatorError, die_once, raise_at

from troupe.rl import Agent

OWN_FILES = ("_agent.py", "_job.py", "_log_directory.py", "_state.py")
QUICK = {"hidden": [16], "rate": 0.01, "rollout": 16, "gamma": 0.1}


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


@pytest.mark.parametrize("has_logdir", [False, True])
def test_a_loss_that_is_not_finite_leaves_the_last_sound_weights(has_logdir, tmp_path):
    scale = [1]
    make = partial(gymnasium.wrappers.TransformReward, func=lambda reward: reward * scale[0])
    agent = Agent(lambda: make(Choose()), logdir=tmp_path if has_logdir else None, **QUICK)
    steps = agent.learn(3000).steps

    def spoil(_):
        agent.predict(np.eye(3))
        scale[0] = 1e38

    with pytest.raises(RuntimeError, match="Scale the rewards"):
        agent.learn(1000, callback=spoil, checkpoint_every=1)
    assert agent.steps in ((steps, steps + 128) if has_logdir else (steps,))
    assert agent.predict(np.eye(3)).tolist() == [0, 1, 2]
    scale[0] = 1
    assert agent.learn(1).steps > steps


def test_ctrl_c_at_any_call_loses_nothing_and_leaves_the_agent_usable(tmp_path):
    agent = Agent(Choose, logdir=tmp_path, workers=1, envs=1, hidden=[], rollout=2, epochs=1)
    for strike in range(1000):
        calls = iter(range(strike))

        def interrupt(frame, event, _):
            is_ours = os.path.basename(frame.f_code.co_filename) in OWN_FILES
            if is_ours and event in ("call", "return", "c_return") and next(calls, None) is None:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            agent.learn(1)
        except KeyboardInterrupt:
            assert agent.steps == Agent(Choose, logdir=tmp_path).steps
        else:
            break
        finally:
            sys.setprofile(None)
    assert 50 < strike < 999


def test_closing_from_a_callback_still_saves_and_exports(tmp_path):
    agent = Agent(Choose, logdir=tmp_path, **QUICK)
    assert agent.learn(10**6, callback=lambda _: agent.close()).steps == 128
    assert (tmp_path / "model.onnx").exists()


def test_a_reward_that_is_not_a_number_restarts_nothing_in_this_process(caplog):
    agent = Agent(lambda: gymnasium.wrappers.TransformReward(Choose(), lambda _: np.nan))
    with pytest.raises(RuntimeError, match="rewards"):
        agent.learn(100)
    assert "restarting" not in caplog.text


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


def test_another_thread_never_sees_the_weights_of_an_agent_that_has_not_resumed():
    agent = Agent(Choose, **QUICK)
    agent.learn(3000)
    learner = threading.Thread(target=lambda: [agent.learn(0) for _ in range(30)])
    learner.start()
    while learner.is_alive():
        assert agent.predict(np.eye(3)).tolist() == [0, 1, 2]


def test_a_child_that_is_forked_in_a_callback_can_exit(run_python):
    run_python(
        """
        import os, sys
        from troupe.rl import Agent
        def fork(_):
            if os.fork() == 0:
                sys.exit(3)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == 3
        Agent("CartPole-v1").learn(1, callback=fork)
        """
    )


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
