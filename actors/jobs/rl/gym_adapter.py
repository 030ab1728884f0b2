"""Serves Gymnasium environments to troupe, on the socket that is descriptor 3.

Arguments: the environment's id, how many to make, and a time limit in steps or 0. Numbers are in
the machine's byte order.

Each answer is two u64, a flag for failure and a length, and then that many bytes: the reason for
the failure in UTF-8, or else the following. The first answer is sent with no request.

    (start)            f64 reward threshold or NaN, i64 whether observations are u8, their shape,
                       i64 whether actions are discrete, and then each part of an action
    "R", u64 seed      the observations
    "S", the actions   f32 rewards, terminated, truncated, the observations and, if any flag is
                       set, the final observations, f64 returns and i64 lengths of episodes

A shape is its rank and its dimensions, as i64. A part is the i64 length of its name, the name, the
i64 position of its type in TYPES, its shape, and its low bounds, high bounds and origin, as f64 if
it is floating point and otherwise as i64. A Box adds the f32 low and high bounds of the agent.
"""

from __future__ import annotations

import math
import os
import socket
import struct
import sys
import sysconfig
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gymnasium import Env, Space
    from numpy.typing import NDArray

MAX_ACTIONS = 65_536
TYPES = ("bool", "uint8", "int32", "int64", "float32", "float64")
LARGEST_INTEGER = 2.0**63 - 1024  # The largest that both f64 and i64 hold.


def integers(*numbers: int) -> bytes:
    return struct.pack(f"={len(numbers)}q", *numbers)


def as_number(value: Any) -> float:
    """The value of a scalar, or of an array with one element."""
    return float(value if isinstance(value, (float, int)) else np.asarray(value).item())


def leaves(name: str, space: Space[Any]) -> Iterator[tuple[str, Space[Any]]]:
    if isinstance(space, (spaces.Tuple, spaces.Dict)):
        inner = space.spaces
        for key, part in inner.items() if isinstance(inner, Mapping) else enumerate(inner):
            yield from leaves(f"{name}.{key}", part)
    else:
        yield name, space


def assemble(space: Space[Any], parts: Iterator[Any]) -> Any:
    """An action of `space`, from a value for each of its leaves. It shares no memory with them."""
    if isinstance(space, spaces.Discrete):
        return int(next(parts).item())
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(part, parts) for part in space.spaces)
    if isinstance(space, spaces.Dict):
        return {key: assemble(part, parts) for key, part in space.spaces.items()}
    return np.array(next(parts), space.dtype).reshape(space.shape or ())


class Part:
    """One array of an action. action_parts.cpp decodes it in the same way, for export."""

    def __init__(self, name: str, space: Space[Any]) -> None:
        if isinstance(space, spaces.Box):
            low, high = space.low, space.high
        elif isinstance(space, spaces.Discrete):
            low, high = np.array(space.start), np.array(int(space.start) + int(space.n) - 1)
        elif isinstance(space, spaces.MultiDiscrete):
            low, high = space.start, space.start + (space.nvec - 1)
        elif isinstance(space, spaces.MultiBinary):
            low, high = np.zeros(space.shape, int), np.ones(space.shape, int)
        else:
            raise ValueError(f"actions of {space} are not supported")
        self.name, self.space, self.shape = name, space, low.shape
        self.dtype = np.dtype(space.dtype)
        self.is_float = self.dtype.kind == "f"
        if self.dtype == np.uint64:
            high = np.minimum(high, np.uint64(2**63 - 1))
        wide = np.float64 if self.is_float else np.int64
        self.low: NDArray[Any] = np.array(low, wide).ravel()
        self.high: NDArray[Any] = np.array(high, wide).ravel()
        self.origin = np.zeros_like(self.low)
        self.bounds = b""
        if isinstance(space, spaces.Box):
            with np.errstate(all="ignore"):
                self.fit_to_f32(space.bounded_below.ravel(), space.bounded_above.ravel())

    def fit_to_f32(self, has_low: NDArray[Any], has_high: NDArray[Any]) -> None:
        """Sets the agent's f32 bounds.

        Where f32 is too coarse for a range, the agent counts from the bound nearest to 0.
        """
        width = self.high.astype(float) - self.low.astype(float)
        nearest = np.clip(0, self.low, self.high)
        farthest = np.minimum(np.abs(nearest.astype(float)) + width, 3e38)
        gap = np.spacing(farthest.astype(np.float32))
        if self.dtype.itemsize >= 4 and self.dtype != np.float32:
            is_coarse = gap > width / 1024 if self.is_float else (gap > 1) & (width < 2**24)
            self.origin = np.where(is_coarse, nearest, self.origin)
        # Rounded outwards, so that the agent reaches the bounds themselves.
        for exact, is_bounded, sign in (self.low, has_low, -1), (self.high, has_high, 1):
            outwards = np.float32(sign * np.inf)
            wanted = np.where(is_bounded, exact - self.origin, outwards)
            bound = wanted.astype(np.float32)
            bound = np.where(sign * bound < sign * wanted, np.nextafter(bound, outwards), bound)
            self.bounds += bound.tobytes()

    def describe(self) -> bytes:
        name = self.name.encode(errors="replace")
        kinds = "f" if self.is_float else "biu"
        holds = (np.dtype(t).kind in kinds and np.can_cast(self.dtype, t) for t in TYPES)
        widest = TYPES.index(self.low.dtype.name)
        position = next((i for i, does in enumerate(holds) if does), widest)
        header = integers(len(name)) + name + integers(position, len(self.shape), *self.shape)
        return header + np.stack([self.low, self.high, self.origin]).tobytes() + self.bounds

    def decode(self, columns: NDArray[Any]) -> NDArray[Any]:
        """Converts the agent's numbers for a Box. Integers are rounded towards 0."""
        numbers = columns.astype(np.float64)
        if self.dtype.kind == "b":
            numbers = numbers != 0
        elif not self.is_float:
            numbers = numbers.clip(-LARGEST_INTEGER, LARGEST_INTEGER).astype(np.int64)
        return np.asarray(np.minimum(np.maximum(numbers + self.origin, self.low), self.high))


class Actions:
    """The agent chooses one number for all discrete parts, or a vector for all boxes."""

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        self.parts: list[Part] = []
        for name, leaf in leaves("action", space):
            while any(part.name == name for part in self.parts):
                name += "_"
            self.parts.append(Part(name, leaf))
        are_discrete = {not isinstance(part.space, spaces.Box) for part in self.parts}
        if not are_discrete:
            raise ValueError("its actions are empty")
        if len(are_discrete) > 1:
            raise ValueError("its actions mix discrete and continuous parts")
        self.is_discrete = are_discrete.pop()
        ends = np.cumsum([part.low.size for part in self.parts]).tolist()
        self.columns = [slice(end - part.low.size, end) for part, end in zip(self.parts, ends)]
        self.bytes = 8 if self.is_discrete else 4 * ends[-1]
        if self.is_discrete:
            self.low = np.concatenate([part.low for part in self.parts])
            self.counts = np.concatenate([part.high for part in self.parts]) - self.low + 1
            total = math.prod(self.counts.tolist())
            if total > MAX_ACTIONS and not isinstance(space, spaces.Discrete):
                raise ValueError(f"its actions have over {MAX_ACTIONS} combinations")
            self.strides = total // np.cumprod(self.counts)

    def describe(self) -> bytes:
        return integers(self.is_discrete) + b"".join(part.describe() for part in self.parts)

    def unpack(self, data: bytes) -> list[Any]:
        if self.is_discrete:
            chosen = np.frombuffer(data, np.int64)
            if isinstance(self.space, spaces.Discrete):
                return list((chosen + self.low).tolist())
            digits = chosen[:, None] // self.strides % self.counts + self.low
            parts = [digits[:, columns] for columns in self.columns]
        else:
            rows = np.frombuffer(data, np.float32).reshape(-1, self.bytes // 4)
            parts = [part.decode(rows[:, at]) for part, at in zip(self.parts, self.columns)]
            if isinstance(self.space, spaces.Box):  # The usual case, in fewer calls.
                actions = parts[0].astype(self.space.dtype)
                return [action.reshape(self.space.shape).copy() for action in actions]
        return [assemble(self.space, iter(row)) for row in zip(*parts)]


class EpisodeTracker:
    """Steps one environment, and finds its returns as they were before any wrapper changed them."""

    def __init__(self, environment: Env[Any, Any]) -> None:
        self.environment = environment
        self.total, self.length = 0.0, 0
        self.has_reported = False
        self.recorder: Any = None
        layer = environment
        while self.recorder is None and isinstance(layer, gymnasium.Wrapper):
            if isinstance(layer, gymnasium.wrappers.RecordEpisodeStatistics):
                self.recorder = layer
            layer = layer.env

    def start(self, seed: int) -> Any:
        self.total, self.length = 0.0, 0
        return self.environment.reset(seed=seed)[0]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Any]:
        observation, reward, has_ended, is_cut, info = self.environment.step(action)
        earned = as_number(reward)
        self.total, self.length = self.total + earned, self.length + 1
        return observation, earned, bool(has_ended), bool(is_cut), info

    def restart(self, info: Any, is_cut: bool) -> tuple[Any, float, int]:
        """Resets. Gives the observation, and the return and length of the episode that has ended.

        The length is 0 if the recorded episode goes on, as a game does when a wrapper reports an
        end at each lost life.
        """
        total, length, recorder = self.total, self.length, self.recorder
        report = info.get("episode") if isinstance(info, Mapping) else None
        started = None
        if isinstance(report, Mapping) and "r" in report:
            self.has_reported = True
            total, length = report["r"], report.get("l", length)
        elif recorder is not None:  # A wrapper around the recorder ended it, such as a time limit.
            total, length = recorder.episode_returns, recorder.episode_lengths
            started = recorder.episode_start_time
        elif self.has_reported and not is_cut:
            return self.environment.reset()[0], 0.0, 0
        total, length = as_number(total), int(as_number(length))
        self.total, self.length = 0.0, 0
        observation = self.environment.reset()[0]
        goes_on = started is not None and started == recorder.episode_start_time
        return observation, total, 0 if goes_on else max(length, 1)


class Environments:
    """One worker's environments. Results are copied at once, so they may reuse their buffers."""

    def __init__(self, environments: list[Env[Any, Any]]) -> None:
        self.environments = [EpisodeTracker(one) for one in environments]
        first = environments[0]
        self.threshold = first.spec.reward_threshold if first.spec else None
        self.actions = Actions(first.action_space)
        self.action_bytes = len(environments) * self.actions.bytes
        self.observation_space = space = first.observation_space
        self.keeps_shape = isinstance(space, spaces.Box)
        self.is_u8 = self.keeps_shape and space.dtype == np.uint8
        self.shape = (space.shape or ()) if self.keeps_shape else (spaces.flatdim(space),)
        self.size = math.prod(self.shape)

    def describe(self) -> bytes:
        threshold = struct.pack("=d", math.nan if self.threshold is None else self.threshold)
        observations = integers(bool(self.is_u8), len(self.shape), *self.shape)
        return threshold + observations + self.actions.describe()

    def pack(self, observation: Any) -> bytes:
        if not self.keeps_shape:
            observation = spaces.flatten(self.observation_space, observation)
        numbers = np.asarray(observation, np.uint8 if self.is_u8 else np.float32)
        if numbers.size != self.size:
            raise ValueError(f"an observation has the shape {numbers.shape}, not {self.shape}")
        return numbers.tobytes()

    def reset(self, seed: int) -> bytes:
        return b"".join(self.pack(one.start(seed + i)) for i, one in enumerate(self.environments))

    def step(self, data: bytes) -> bytes:
        rewards, terminated, truncated, observations, finals = [], [], [], [], []
        returns, lengths = [0.0] * len(self.environments), [0] * len(self.environments)
        for i, (one, action) in enumerate(zip(self.environments, self.actions.unpack(data))):
            observation, reward, has_ended, is_cut, info = one.step(action)
            rewards.append(reward)
            terminated.append(has_ended)
            truncated.append(is_cut)
            finals.append(self.pack(observation))
            observations.append(finals[-1])
            if has_ended or is_cut:
                observation, returns[i], lengths[i] = one.restart(info, is_cut)
                observations[-1] = self.pack(observation)
        ends = bytes(terminated + truncated)
        pieces = [np.array(rewards, np.float32).tobytes(), ends, *observations]
        if any(ends):
            pieces += [*finals, np.array(returns).tobytes(), integers(*lengths)]
        return b"".join(pieces)


def answer(channel: socket.socket, body: bytes, has_failed: bool = False) -> None:
    channel.sendall(struct.pack("=QQ", has_failed, len(body)) + body)


def serve(channel: socket.socket, name: str, count: int, limit: int, closing: ExitStack) -> None:
    made = (gymnasium.make(name, max_episode_steps=limit or None) for _ in range(count))
    served = Environments([closing.enter_context(one) for one in made])
    answer(channel, served.describe())
    with channel.makefile("rb") as requests:
        while kind := requests.read(1):
            if kind == b"R":
                answer(channel, served.reset(*struct.unpack("=Q", requests.read(8))))
            else:
                answer(channel, served.step(requests.read(served.action_bytes)))


def explain(error: BaseException) -> str:
    """One line with the user's innermost frame, and then an empty line and the traceback."""
    trace = traceback.TracebackException.from_exception(error)
    trace.stack[:] = [frame for frame in trace.stack if not frame.filename.startswith("<")]
    summary = " ".join(f"{type(error).__name__}: {error}".split())
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    own = [frame for frame in trace.stack if not frame.filename.startswith(libraries)]
    if not trace.stack or (not own and type(error).__module__ == "gymnasium.error"):
        return summary
    place = (own or trace.stack)[-1]
    return f"{summary} ({place.filename}:{place.lineno})\n\n{''.join(trace.format()).rstrip()}"


if __name__ == "__main__":
    parent = socket.socket(fileno=3)
    parent.set_inheritable(False)
    task, how_many, time_limit = sys.argv[1:]
    del sys.argv[1:]  # An environment may parse them as its own.
    # Each worker has a process, so their numerical libraries need no pools of their own.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    # A failure is reported before the environments are closed, which may hang or fail too.
    with ExitStack() as opened:
        try:
            import gymnasium
            import numpy as np
            from gymnasium import spaces

            serve(parent, task, int(how_many), int(time_limit), opened)
        except BaseException as failure:  # An environment may call sys.exit.
            with suppress(OSError):  # troupe may be the one that has gone.
                answer(parent, explain(failure).encode(errors="replace")[: 1 << 20], True)
            sys.exit(1)
