"""Gymnasium environments for the tests of the adapter."""

import argparse
import json
import os
import signal
import sys

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers

argparse.ArgumentParser().parse_args()  # As many a module does.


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


class Walk(gym.Env):
    """Pays 1 for each of `length` steps. It observes their count, in a buffer that all share."""

    observation_space = spaces.Box(0, np.inf, (1,))
    buffer = np.zeros(1, np.float32)

    def __init__(self, length=6, actions=None, info=None):
        self.action_space = spaces.Discrete(2) if actions is None else actions
        self.length, self.info = length, info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.buffer[0] = self.steps = 0
        return self.buffer, {}

    def step(self, action):
        self.buffer[0] = self.steps = self.steps + 1
        return self.buffer, 1, self.steps == self.length, False, dict(self.info or {})


class Teller(Walk):
    """Adds each action to the file that ACTIONS names, as a line of JSON, and then spoils it."""

    def step(self, action):
        assert action in self.action_space, action
        parts = dict(self.parts("action", action))
        told = {name: np.ravel(part).tolist() for name, part in parts.items()}
        with open(os.environ["ACTIONS"], "a") as notes:
            print(json.dumps(told), file=notes)
        for part in parts.values():
            if isinstance(part, np.ndarray):
                part[...] = 99
        if isinstance(action, dict):
            action.clear()
        return super().step(action)

    def parts(self, name, action):
        if not isinstance(action, (tuple, dict)):
            return [(name, action)]
        inner = action.items() if isinstance(action, dict) else enumerate(action)
        return [pair for key, part in inner for pair in self.parts(f"{name}.{key}", part)]


class Singular(Walk):
    """Fails inside a library, long before its episode would end."""

    def step(self, action):
        np.linalg.inv(np.eye(2) * (self.steps < 20))
        return super().step(action)


class Lives(gym.Wrapper):
    """Ends at every second step, but resets only when the game is over, as Atari's wrapper does."""

    is_over = True

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed) if self.is_over else (self.unwrapped.buffer, {})

    def step(self, action):
        observation, reward, self.is_over, is_cut, info = self.env.step(action)
        return observation, reward, self.unwrapped.steps % 2 == 0, is_cut, info


class Wander(gym.Env):
    """Its observations, masks and ends are random. `masks` says where the masks are given."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 12}

    def __init__(self, masks=None, render_mode=None):
        self.masks, self.render_mode = masks, render_mode
        self.action_space = spaces.MultiDiscrete([2, 3])
        self.observation_space = place = spaces.Box(0, 1, (2,))
        if masks == "observation":
            self.observation_space = spaces.Dict(action_mask=spaces.MultiBinary(5), place=place)
        if masks == "method":
            self.action_masks = lambda: self.mask.tolist()

    def observe(self):
        self.place = self.np_random.random(2, np.float32)
        self.mask = np.array([1, self.place[0] > 0.5, 0, 1, self.place[1] > 0.5], np.int8)
        if self.masks == "observation":
            return {"action_mask": self.mask, "place": self.place}, {}
        info = {"action_mask": (self.mask[:2], self.mask[2:])} if self.masks == "info" else {}
        return self.place, info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe()

    def step(self, action):
        observation, info = self.observe()
        luck = self.np_random.random()
        info |= {
            "speed": 2.5,
            "leg": {"down": True, "name": "left"},
            "odd": np.nan,
            "all": self.place,
        }
        return observation, action.sum() + luck, bool(luck < 0.15), bool(luck > 0.85), info

    def render(self):
        return np.arange(18, dtype=np.uint8).reshape(2, 3, 3) if self.render_mode else None


class Wanderers(gym.vector.SyncVectorEnv):
    """Resets all its environments, whatever the options say."""

    def __init__(self, num_envs, **arguments):
        super().__init__([lambda: Wander(**arguments)] * num_envs)

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)


class Shows(Walk):
    """Observes `first` after a reset and `later` after a step. Each is a Python expression."""

    def __init__(self, space, first, later=None, actions="Discrete(2)", infos="{}, {}"):
        def read(text):
            return eval(str(text), vars(spaces) | {"np": np, "dict": dict})

        super().__init__(actions=read(actions))
        self.observation_space, self.infos = read(space), read(infos)
        self.first, self.later = read(first), read(first if later is None else later)

    def reset(self, *, seed=None, options=None):
        return self.first, self.infos[0]

    def step(self, action):
        return self.later, 0, False, False, self.infos[1]


def tell_arguments(*values, **named):
    sys.exit(repr((values[1:], named)))


def scaled():
    return wrappers.TransformReward(wrappers.RecordEpisodeStatistics(Walk()), lambda r: r / 4)


gym.register("Wander", Wander)
gym.register("Wanderers", vector_entry_point=Wanderers)
gym.register("Shows", Shows, disable_env_checker=True)
gym.register("Arguments", tell_arguments)
gym.register("Scaled", scaled)
gym.register("ScaledAndCut", scaled, max_episode_steps=4)
gym.register("Lives", lambda: Lives(scaled()))
gym.register("Scored", lambda: Walk(info={"episode": {"r": np.array([2.5]), "l": 9}}))
gym.register("Numbered", lambda: Walk(info={"episode": 7}))
gym.register("Endless", lambda: Walk(length=None))
gym.register("Singular", lambda: Singular(length=100))
gym.register("Exits", lambda: sys.exit("no licence"))
gym.register("NeverStarts", lambda: signal.pause())
gym.register("SaysItHangs", lambda: print("hanging", flush=True) or signal.pause())

for name, actions in {
    "Start": spaces.Discrete(3, start=-1),
    "Grid": spaces.MultiDiscrete([[2, 3], [1, 2]], np.int32, start=[[0, -1], [5, 7]]),
    "Nested": spaces.Dict(
        fire=spaces.MultiBinary(2), move=spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)])
    ),
    "Mixed": spaces.Dict(
        aim=spaces.Box(-1, 1, (2,)),
        gear=spaces.Discrete(3, start=-1),
        heat=spaces.Box(18, 26, (1,)),
        keys=spaces.MultiBinary(2),
    ),
    "Double": spaces.Box(-0.3, 0.3, (1, 1), np.float64),
    "FarDouble": spaces.Box(1e12, 1e12 + 1, (), np.float64),
    "FarInteger": spaces.Box(2**60 + 1, 2**60 + 5, (1,), np.int64),
    "Boxes": spaces.Dict(
        gear=spaces.Box(-2, 3, (1,), np.int32),
        heat=spaces.Box(18, 26, (2,)),
        on=spaces.Box(0, 1, (1,), bool),
    ),
}.items():
    gym.register(f"Tells{name}", lambda actions=actions: Teller(actions=actions))

for name, actions in {
    "Offset": spaces.Discrete(3, start=-1),
    "Several": spaces.Dict(a=spaces.MultiDiscrete([2, 3]), b=spaces.MultiBinary(1)),
    "Square": spaces.Box(-1, 1, (2, 2)),
    "Pixels": spaces.Box(0, 255, (1, 2), np.uint8),
    "Words": spaces.Text(3),
}.items():
    gym.register(name, Echo, kwargs={"actions": actions})

for name, trouble in {
    "Dies": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "Raises": lambda: 1 / 0,
    "Hangs": signal.pause,
}.items():
    gym.register(name, Troubled, kwargs={"trouble": trouble})
