"""Makes the user's environments, and keeps them from one job to the next."""

from __future__ import annotations

import atexit
import io
import os
import pickle
import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from ._gym.make import Registered, make_all
from ._gym.serve import Server


def is_environment(candidate: object) -> bool:
    return isinstance(candidate, (gymnasium.Env, VectorEnv))


def map_arrays(function: Callable[[Any], Any], batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: map_arrays(function, part) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(map_arrays(function, part) for part in batch)
    return function(batch) if isinstance(batch, (np.ndarray, list)) else batch


class FirstRow:
    """One environment of a vector that has a fixed size. The others get the same actions.

    It is no `VectorWrapper`, since dropping one of those closes what it wraps.
    """

    num_envs = 1

    def __init__(self, env: Any) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        # With the same seed they stay in the same state, and so the actions are allowed there too.
        if seed is not None and hasattr(self.unwrapped, "env_fns"):
            seed = [seed] * self.env.num_envs
        return map_arrays(lambda rows: rows[:1], self.env.reset(seed=seed, options=options))

    def step(self, actions: Any) -> Any:
        repeated = map_arrays(lambda row: np.repeat(row[:1], self.env.num_envs, axis=0), actions)
        result = self.env.step(repeated)
        first = map_arrays(lambda rows: rows[:1].copy(), result)
        ended = np.logical_or(result[2], result[3])
        mode = self.metadata.get("autoreset_mode")
        if mode == gymnasium.vector.AutoresetMode.DISABLED and ended.any() and not ended[0]:
            self.env.reset(options={"reset_mask": ended})
        return first


@dataclass
class Factory:
    function: Callable[[], Any]

    def __call__(self, size: int) -> Any:
        return self.function()


class FaithfulPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, gymnasium.utils.EzPickle):
            raise TypeError(f"a copy of {value} would lose any change since it was constructed")
        return super().reducer_override(value)


@dataclass
class Copies:
    """Makes more of an environment that the user has made."""

    original: Any

    def pickled(self) -> bytes:
        try:
            FaithfulPickler(file := io.BytesIO()).dump(self.original)
        except Exception as error:
            raise ValueError(
                f"the agent needs a copy of the environment, but: {error}. "
                "Pass a function that makes the environment instead"
            ) from error
        return file.getvalue()

    def __call__(self, size: int) -> Any:
        # `deepcopy` would copy descriptors before it fails, and the copies would close them.
        return pickle.loads(self.pickled())

    def __reduce__(self) -> Any:
        return Factory, (partial(pickle.loads, self.pickled()),)


@dataclass
class Task:
    """What the agent must know of an environment that may be in another process."""

    name: str
    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    mask_source: str | None
    size: int | None
    """Of a vector environment that cannot be made in another size."""


@dataclass
class TaskServer(Server):
    size: int | None = None

    def task(self) -> Task:
        """Call it after a reset."""
        made = self.environments
        name = made.first.spec.id if made.first.spec else type(made.first.unwrapped).__name__
        mask_source = self.layout.mask_source
        return Task(name, made.observation_space, made.action_space, mask_source, self.size)

    def answer(self, letter: int, seed: int) -> bytes:
        if letter == ord("P"):
            return bytes(cloudpickle.dumps(self.task()))
        return super().answer(letter, seed)


class Pool:
    """Lends environments to workers. It makes one only when it has none to spare.

    A simulator may be slow to start, or allow only one instance. So the environment that showed
    the spaces is the one that training gets, and then an evaluation.
    """

    def __init__(self, make: Callable[[int], Any], flattens: bool, joins: bool) -> None:
        self.make, self.flattens, self.joins = make, flattens, joins
        self.is_resizable = isinstance(make, Registered) and make.is_vector
        self.given = make.original if isinstance(make, Copies) else None
        self.idle = [] if self.given is None else [self.given]
        self.lent: list[Any] = []
        self.lock = threading.RLock()
        self.process = os.getpid()
        live_pools.add(self)

    def __del__(self) -> None:
        self.close()

    def __reduce__(self) -> Any:
        return Pool, (self.make, self.flattens, self.joins)

    def take(self, size: int) -> Any:
        for position, spare in enumerate(self.idle):
            if not self.is_resizable or spare.num_envs == size:
                return self.idle.pop(position)
        made = self.make(size)
        if not is_environment(made):
            raise TypeError(
                f"the factory gave a {type(made).__name__}, and not a gymnasium.Env or a "
                "gymnasium.vector.VectorEnv"
            )
        if any(made.unwrapped is other.unwrapped for other in self.lent):
            raise ValueError(
                "the factory gave the same environment twice. It must make a new one at each "
                "call, as `lambda: gymnasium.make(...)` does"
            )
        return made

    def give_back(self, environment: Any) -> None:
        with self.lock:
            self.lent = [other for other in self.lent if other is not environment]
            self.idle.insert(0 if environment is self.given else len(self.idle), environment)

    def lend(self, size: int, closing: ExitStack) -> Any:
        with self.lock:
            self.lent.append(environment := self.take(size))
        closing.callback(self.give_back, environment)
        if isinstance(environment, VectorEnv) and size == 1 < environment.num_envs:
            return FirstRow(environment)
        return environment

    def serve(self, count: int, memory_file: int, closing: ExitStack) -> TaskServer:
        size = None
        if not self.is_resizable:
            with ExitStack() as looking:
                sample = self.lend(0, looking)
                size = sample.num_envs if isinstance(sample, VectorEnv) else None
        made = make_all(self.lend, self.is_resizable or size is not None, count, closing)
        return TaskServer(made, count, memory_file, self.flattens, self.joins, size)

    def __call__(self, count: int, memory_file: int, closing: ExitStack) -> TaskServer:
        """As gym_adapter.py calls it, in a worker's own process."""
        closing.callback(self.close)
        return self.serve(count, memory_file, closing)

    def close(self) -> None:
        """Closes the spare environments, except one that the user has made."""
        if self.process != os.getpid():  # A forked child must leave its parent's simulators be.
            return
        with self.lock, ExitStack() as closing:
            for spare in self.idle:
                if spare is not self.given:
                    closing.callback(spare.close)
            self.idle = [spare for spare in self.idle if spare is self.given]


live_pools: weakref.WeakSet[Pool] = weakref.WeakSet()


@atexit.register
def close_live_pools() -> None:
    for pool in list(live_pools):
        pool.close()
