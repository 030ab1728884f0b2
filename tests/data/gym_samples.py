"""Gymnasium environments for the tests of the adapter."""

import os
import signal

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Echo(gym.Env):
    """Observes its last action. Its second step ends the episode."""

    def __init__(self, actions):
        self.action_space = self.observation_space = actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.steps += 1
        return action, np.float64(0.5), self.steps == 2, False, {}


class Troubled(Echo):
    """Has its trouble at its 20th step, and notes its close in the file that CLOSED names."""

    def __init__(self, trouble):
        super().__init__(spaces.Discrete(2))
        self.trouble, self.total = trouble, 0

    def step(self, action):
        self.total += 1
        if self.total == 20:
            self.trouble()
        return super().step(action)

    def close(self):
        with open(os.environ.get("CLOSED", os.devnull), "a") as notes:
            notes.write("x")


for name, actions in {
    "Offset": spaces.Discrete(3, start=-1),
    "Several": spaces.Dict(a=spaces.MultiDiscrete([2, 3]), b=spaces.MultiBinary(1)),
    "Square": spaces.Box(-1, 1, (2, 2)),
    "Pixels": spaces.Box(0, 255, (1, 2), np.uint8),
    "Mixed": spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1)]),
}.items():
    gym.register(name, Echo, kwargs={"actions": actions})

for name, trouble in {
    "Dies": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "Raises": lambda: 1 / 0,
    "Hangs": signal.pause,
}.items():
    gym.register(name, Troubled, kwargs={"trouble": trouble})
