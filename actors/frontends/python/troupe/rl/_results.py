"""What a training and an evaluation report."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Status:
    """How far an agent has got. A step is one action in one environment."""

    steps: int
    """Over all calls of `learn`, and before any resume, as are `updates` and `episodes`."""
    updates: int
    """The batches of rollouts that it has learnt from."""
    episodes: int
    mean_return: float | None
    """Of the last 100 episodes, or of all if there are fewer. None before the first."""
    solved: bool
    """100 episodes have finished, and `mean_return` reaches the target or the task's threshold."""
    eval_return: float | None
    """The mean return of the latest evaluation that `eval_every` asked for."""
    best_eval_return: float | None
    losses: dict[str, float]
    """Of the latest update, by the tags that they are logged under."""
    max_lag: int
    """The most updates by which a rollout that was learnt from was out of date."""
    dropped: int
    """Rollouts that were dropped for too large a lag."""
    restarts: int
    """How often a worker has crashed and been restarted, in this call of `learn`."""
    steps_per_second: float
    resumed_from_step: int
    """The steps that there were before this call of `learn`."""


@dataclass(frozen=True)
class Evaluation:
    """The episodes that `Agent.evaluate` has played."""

    returns: list[float]
    """Of each episode, in order."""
    steps: int
    """In all the episodes."""

    @property
    def mean_return(self) -> float:
        """The mean of `returns`."""
        return math.fsum(self.returns) / len(self.returns)
