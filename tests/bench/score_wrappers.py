"""Wrappers that scores.py names."""

from typing import Any

from gymnasium import Env
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation


class HideVelocities(TransformObservation[Any, Any, Any]):
    """CartPole with only its position and its angle, so that a policy needs memory."""

    def __init__(self, env: Env[Any, Any]) -> None:
        space: Any = env.observation_space
        super().__init__(env, lambda seen: seen[::2], Box(space.low[::2], space.high[::2]))
