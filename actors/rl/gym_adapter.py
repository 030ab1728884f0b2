"""Serves Gymnasium environments to troupe, on the socket that is descriptor 3.

Arguments: the environment's id, and how many to make. Numbers are in the machine's byte order.

Each answer is two u64, a flag for failure and a length, and then that many bytes: the reason for
the failure in UTF-8, or else the following. The first answer is unasked.

    (start)            f64s: whether observations are u8, the reward threshold or NaN, the number of
                       discrete actions or 0, the observation's rank and dimensions, and the
                       action's low and high bounds
    "R", u64 seed      the observations
    "S", the actions   f32 rewards, terminated, truncated, the observations and, if an episode has
                       ended, the final observations
"""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import socket
import struct
import sys
import traceback
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gymnasium import Env, Space
    from numpy.typing import NDArray

MOST_ACTIONS = 65_536


def every_action(space: Space[Any]) -> Sequence[Any] | None:
    """The actions of a space that has finitely many."""
    if isinstance(space, spaces.Discrete):
        return range(int(space.start), int(space.start) + int(space.n))
    if isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete(np.full(space.shape, 2), dtype=np.int8)
    if isinstance(space, spaces.MultiDiscrete):
        lows, counts = space.start.ravel().tolist(), space.nvec.ravel().tolist()
        rows = combinations([range(low, low + count) for low, count in zip(lows, counts)])
        return [np.array(row, space.dtype).reshape(space.shape) for row in rows or ()]
    if isinstance(space, spaces.Tuple):
        return combinations([every_action(part) for part in space.spaces])
    if isinstance(space, spaces.Dict):
        rows = combinations([every_action(part) for part in space.spaces.values()])
        return [dict(zip(space.spaces, row)) for row in rows] if rows else None
    return None


def combinations(parts: Sequence[Sequence[Any] | None]) -> list[tuple[Any, ...]] | None:
    finite = [part for part in parts if part is not None]
    if not finite:
        return None
    if len(finite) < len(parts):
        raise ValueError("its actions mix discrete and continuous parts")
    if math.prod(map(len, finite)) > MOST_ACTIONS:
        raise ValueError(f"its actions have over {MOST_ACTIONS} combinations")
    return list(itertools.product(*finite))


class Environments:
    def __init__(self, environments: list[Env[Any, Any]]) -> None:
        self.environments = environments
        self.observation_space = environments[0].observation_space
        self.action_space = environments[0].action_space
        self.choices = every_action(self.action_space)
        self.keeps_shape = isinstance(self.observation_space, spaces.Box)
        self.is_u8 = self.keeps_shape and self.observation_space.dtype == np.uint8
        self.bounds: list[float] = []
        if self.choices is None:
            box = spaces.flatten_space(self.action_space)
            if not isinstance(box, spaces.Box):
                raise ValueError(f"its actions, {self.action_space}, have no fixed size")
            self.bounds = [*box.low, *box.high]
        self.action_bytes = len(environments) * (2 * len(self.bounds) or 8)

    def describe(self) -> bytes:
        space, spec = self.observation_space, self.environments[0].spec
        shape = (space.shape or ()) if self.keeps_shape else (spaces.flatdim(space),)
        threshold = spec.reward_threshold if spec else None
        numbers = [self.is_u8, threshold, len(self.choices or ()), len(shape), *shape, *self.bounds]
        return np.array(numbers, np.float64).tobytes()

    def pack(self, observation: Any) -> bytes:
        if not self.keeps_shape:
            observation = spaces.flatten(self.observation_space, observation)
        return np.asarray(observation, np.uint8 if self.is_u8 else np.float32).tobytes()

    def unpack(self, data: bytes) -> list[Any]:
        if self.choices is not None:
            return [self.choices[number] for number in np.frombuffer(data, np.int64).tolist()]
        rows: NDArray[Any] = np.frombuffer(data, np.float32).reshape(len(self.environments), -1)
        return [spaces.unflatten(self.action_space, row.copy()) for row in rows]

    def reset(self, seed: int) -> bytes:
        starts = (one.reset(seed=seed + i)[0] for i, one in enumerate(self.environments))
        return b"".join(map(self.pack, starts))

    def step(self, data: bytes) -> bytes:
        rewards, terminated, truncated, observations, finals = [], [], [], [], []
        for one, action in zip(self.environments, self.unpack(data)):
            observation, reward, has_ended, is_cut, _ = one.step(action)
            rewards.append(np.asarray(reward, np.float32).tobytes())
            terminated.append(bool(has_ended))
            truncated.append(bool(is_cut))
            finals.append(self.pack(observation))  # Before a reset can reuse its memory.
            observations.append(self.pack(one.reset()[0]) if has_ended or is_cut else finals[-1])
        ends = bytes(terminated + truncated)
        return b"".join([*rewards, ends, *observations, *(finals if any(ends) else ())])


def answer(channel: socket.socket, body: bytes, has_failed: bool = False) -> None:
    channel.sendall(struct.pack("=QQ", has_failed, len(body)) + body)


def serve(channel: socket.socket, name: str, count: int) -> None:
    with contextlib.ExitStack() as closing, channel.makefile("rb") as requests:
        served = Environments([closing.enter_context(gymnasium.make(name)) for _ in range(count)])
        answer(channel, served.describe())
        while kind := requests.read(1):
            if kind == b"R":
                answer(channel, served.reset(*struct.unpack("=Q", requests.read(8))))
            else:
                answer(channel, served.step(requests.read(served.action_bytes)))


if __name__ == "__main__":
    parent = socket.socket(fileno=3)
    parent.set_inheritable(False)
    # Each worker has a process, so their numerical libraries need no pools of their own.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    try:
        import gymnasium
        import numpy as np
        from gymnasium import spaces

        serve(parent, sys.argv[1], int(sys.argv[2]))
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        line = "" if place.filename.startswith("<") else f" ({place.filename}:{place.lineno})"
        with contextlib.suppress(OSError):  # troupe may be the one that has gone.
            answer(parent, f"{type(error).__name__}: {error}{line}".encode(errors="replace"), True)
        sys.exit(1)
