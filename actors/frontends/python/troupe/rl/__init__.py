"""Reinforcement learning on Gymnasium environments."""

from ._agent import Agent
from ._options import Options
from ._results import Evaluation, Status

__all__ = ["Agent", "Evaluation", "Options", "Status"]
