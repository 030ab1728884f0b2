"""Small environments for the tests of agents. Workers' processes import this module too."""

import os
import signal
import threading

import gymnasium
import numpy as np
from gymnasium import spaces


class SimulatorError(Exception):
    pass


class Choose(gymnasium.Env):
    """It pays 1 for the action that the observation shows. An episode has `length` steps."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, length=5, render_mode=None, on_step=None):
        self.observation_space = spaces.Box(0, 1, (3,), np.float32)
        self.action_space = spaces.Discrete(3)
        self.length, self.render_mode, self.on_step = length, render_mode, on_step
        self.steps, self.is_closed, self.threads = 0, False, set()

    def show(self):
        self.wanted = int(self.np_random.integers(3))
        return np.eye(3, dtype=np.float32)[self.wanted]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.length
        return self.show(), {}

    def step(self, action):
        assert not self.is_closed
        self.steps += 1
        self.left -= 1
        self.threads.add(threading.get_ident())
        if self.on_step:
            self.on_step(self)
        reward = float(action == self.wanted)
        return self.show(), reward, self.left == 0, False, {}

    def render(self):
        return np.full((16, 16, 3), 80 * self.wanted, np.uint8) if self.render_mode else None

    def close(self):
        self.is_closed = True


def raise_at(step):
    def on_step(env):
        if env.steps == step:
            raise SimulatorError("the arm has left the table", step)

    return on_step


def die_once(marker):
    def on_step(env):
        if env.steps == 40 and not os.path.exists(marker):
            open(marker, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)

    return on_step


class Recall(Choose):
    """Only the first observation shows the action that the last step pays for."""

    def __init__(self):
        super().__init__(length=3)

    def step(self, action):
        self.left -= 1
        is_last = self.left == 0
        return np.zeros(3, np.float32), float(is_last and action == self.wanted), is_last, False, {}


class Structured(gymnasium.Env):
    """Named observations, a mask in the info, and actions of two kinds. It checks every action."""

    observation_space = spaces.Dict(
        {"kind": spaces.Discrete(3, start=1), "place": spaces.Box(-1, 1, (2,))}
    )
    action_space = spaces.Dict(
        {"gear": spaces.Discrete(3, start=-1), "speed": spaces.Box(2, 3, (2,), np.float64)}
    )

    def show(self):
        self.mask = np.roll([1, 1, 0], self.np_random.integers(3))
        place = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return {"kind": self.np_random.integers(1, 4), "place": place}, {"action_mask": self.mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 4
        return self.show()

    def step(self, action):
        assert self.action_space.contains(action) and self.mask[action["gear"] + 1]
        self.left -= 1
        observation, info = self.show()
        return observation, action["gear"] + action["speed"].sum(), self.left == 0, False, info


def play(env, choose, episodes, seed):
    """The returns of `choose(observation, info, is_first)`, on the episodes that `evaluate` plays."""
    returns = []
    for episode in range(episodes):
        observation, info = env.reset(seed=None if episode else seed)
        total, is_first, is_over = 0.0, True, False
        while not is_over:
            observation, reward, *ends, info = env.step(choose(observation, info, is_first))
            total, is_first, is_over = total + reward, False, any(ends)
        returns.append(total)
    return returns
