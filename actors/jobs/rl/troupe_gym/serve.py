"""Answers troupe's requests, for environments that are already made.

A request is two u64: a letter and a seed. Actions and results cross in the shared arrays of
exchange.py. An answer's body is as follows, in the machine's byte order. gym_description.cpp reads
it.

    "R" resets    f64 reward threshold or NaN, f64 frames a second, the observations, the actions
    "S" steps     usually nothing, and otherwise a name, an f64 sum and an i64 count for each info
    "V" renders   the frame's shape and its u8 pixels
    "P" pickles   the spaces, for the Python package, whose subclass alone answers it

    name          its length and its UTF-8
    shape         its rank and its dimensions
    type          its position in TYPES, and a shape
    observations  0 and a type, or else the number of parts. Each has a name, a type, and whether it
                  has categories, which are a count and a first value for each element
    actions       whether they are joint, and then the parts. Each has a name, a type, whether it is
                  discrete, and its low bounds, high bounds and origin, as f64 if it is floating
                  point. A Box adds the f32 low and high bounds of the agent

Any other number is an i64.
"""

from __future__ import annotations

import math
import socket
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .actions import Actions
from .exchange import Exchange
from .infos import Infos
from .observations import Observations
from .single import SingleEnvironments
from .spaces import integers
from .vector import VectorEnvironments

REQUEST = struct.Struct("=QQ")
STEP = REQUEST.pack(ord("S"), 0)


@dataclass
class Server:
    environments: SingleEnvironments | VectorEnvironments
    count: int
    memory_file: int
    flatten_observations: bool = False
    joint_actions: bool = False

    def __post_init__(self) -> None:
        self.actions = Actions(self.environments.action_space, self.joint_actions)
        self.infos = Infos()
        self.is_prepared = False

    def prepare(self, info: Any) -> tuple[Exchange, Observations]:
        if not self.is_prepared:
            served, flattens = self.environments, self.flatten_observations
            self.layout = Observations(
                served.observation_space, self.actions, flattens, info, served.has_mask_method
            )
            self.shared = Exchange(self.memory_file, self.count, self.actions, self.layout)
            self.is_prepared = True
        return self.shared, self.layout

    def reset(self, seed: int) -> bytes:
        self.environments.reset(seed, self.prepare)
        first = self.environments.first
        threshold = getattr(first.spec or first.unwrapped, "reward_threshold", None)
        rate = first.metadata.get("render_fps") or 30
        numbers = struct.pack("=dd", math.nan if threshold is None else threshold, rate)
        return numbers + self.layout.describe() + self.actions.describe()

    def step(self) -> bytes:
        self.environments.step(self.shared, self.actions, self.layout, self.infos)
        return self.infos.report(self.count)

    def render(self) -> bytes:
        if (drawn := self.environments.render()) is None:
            raise ValueError('its render gives nothing. Make it with render_mode="rgb_array"')
        frame = np.asarray(drawn)
        if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype.kind not in "iu":
            raise ValueError(f"its render gives {frame.dtype}{list(frame.shape)}, not an RGB image")
        return integers(3, *frame.shape[:2], 3) + frame[..., :3].astype(np.uint8).tobytes()

    def answer(self, letter: int, seed: int) -> bytes:
        """Any request but a step."""
        return self.reset(seed) if letter == ord("R") else self.render()

    def run(self, channel: socket.socket, answer: Callable[[bytes], None]) -> None:
        """Returns when troupe closes `channel`."""
        while request := channel.recv(REQUEST.size, socket.MSG_WAITALL):
            if request == STEP:
                answer(self.step())
            else:
                answer(self.answer(*REQUEST.unpack(request)))
