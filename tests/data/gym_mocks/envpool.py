"""Stands in for EnvPool: a pool is seeded when it is made, and a reset gives only its own rows."""

from types import SimpleNamespace

import gym_samples
import numpy as np
from gymnasium.vector import SyncVectorEnv


def rows_of(batch, rows):
    if isinstance(batch, dict):
        return {key: rows_of(part, rows) for key, part in batch.items()}
    return batch[rows]


class Pool:
    spec = SimpleNamespace(reward_threshold=None)

    def __init__(self, inner, seed):
        self.inner, self.seed, self.metadata = inner, seed, inner.metadata
        self.step, self.close = inner.step, inner.close
        self.observation_space = inner.single_observation_space
        self.action_space = inner.single_action_space

    def reset(self, env_id=None):
        seed, self.seed = self.seed, None
        if env_id is None:
            return self.inner.reset(seed=seed)
        chosen = np.isin(range(self.inner.num_envs), env_id)
        results = self.inner.reset(options={"reset_mask": chosen})
        return [rows_of(result, env_id) for result in results]


def make(name, env_type, num_envs, num_threads, seed=42, **arguments):
    assert (env_type, num_threads) == ("gymnasium", 1)
    return Pool(SyncVectorEnv([lambda: getattr(gym_samples, name)(**arguments)] * num_envs), seed)
