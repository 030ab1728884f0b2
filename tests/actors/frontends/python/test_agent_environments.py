"""The forms that an environment may take, and where it runs."""

import gc
import threading
import weakref
from functools import partial

import gymnasium
import numpy as np
import pytest
from environments import Choose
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


def test_a_worker_knows_the_tasks_and_functions_of_a_spawned_parent(run_python):
    run_python(
        """
        import gymnasium, multiprocessing
        from troupe.rl import Agent
        def make():
            return gymnasium.make("Short-v0")
        def trial():
            pole = gymnasium.spec("CartPole-v1").entry_point
            gymnasium.register("Short-v0", pole, max_episode_steps=3)
            assert Agent(make, processes=True).evaluate(1).steps == 3
        if __name__ == "__main__":
            child = multiprocessing.get_context("spawn").Process(target=trial)
            child.start(), child.join()
            assert child.exitcode == 0
        """
    )


def test_environments_are_made_once_run_on_the_calling_thread_and_are_closed():
    made = []
    with Agent(lambda: made.append(Choose()) or made[-1], envs=2, workers=2, **QUICK) as agent:
        agent.learn(200)
        agent.evaluate(1)
        agent.learn(200)
        assert len(made) == 4 and not any(env.is_closed for env in made)
    assert all(env.is_closed and env.threads == {threading.get_ident()} for env in made)


def test_an_agent_whose_factory_refers_to_its_owner_is_freed():
    made = []

    class Trainer:
        def __init__(self):
            self.agent = Agent(self.make)

        def make(self):
            made.append(Choose())
            return made[-1]

    agent = weakref.ref(Trainer().agent)
    gc.collect()
    assert agent() is None and made[0].is_closed


def test_another_environment_gets_none_of_the_first_ones_arguments(tmp_path):
    gymnasium.register("ChooseLonger-v0", Choose)
    Agent("ChooseLonger-v0", env_args={"length": 9}, logdir=tmp_path).learn(0)
    resumed = Agent("ChooseLonger-v0", logdir=tmp_path)
    assert resumed.evaluate(1).steps == 9
    assert resumed.evaluate(1, env="ChooseLonger-v0").steps == 5
    assert Agent("ChooseLonger-v0", checkpoint=tmp_path).evaluate(1).steps == 5


class Rebuilt(Choose, gymnasium.utils.EzPickle):
    def __init__(self):
        Choose.__init__(self)
        gymnasium.utils.EzPickle.__init__(self)


def test_a_copy_that_might_be_another_task_is_refused():
    with pytest.raises(ValueError, match="would lose any change"):
        Agent(Rebuilt(), **QUICK).learn(100, eval_every=10)
    with pytest.raises(TypeError, match="would lose any change"):
        Agent(Rebuilt(), processes=True)
    assert Agent(Choose(8), processes=True).evaluate(1).steps == 8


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
