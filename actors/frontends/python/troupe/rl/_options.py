"""Turns keyword arguments into the settings that `troupe rl` has as flags."""

import difflib
import numbers
import os
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, TypedDict, cast

import numpy as np

from .. import _native


class Options(TypedDict, total=False):
    """The settings of an `Agent`. Each is the flag of `troupe rl` that has the same name.

    One that is left out comes from the checkpoint, or else from the defaults for that task,
    algorithm and model. `troupe rl --help` describes them.
    """

    algorithm: str
    """One of "ppo", which is the default, "impala", "a3c", "sac", "td3" or "dqn"."""
    model: str | os.PathLike[str]
    """One of "mlp", "cnn" and "lstm", or the path of an ONNX file."""
    flatten_observations: bool
    joint_actions: bool
    seed: int | None
    """By default 0. None is a random one."""
    hidden: Sequence[int]
    lstm_units: int
    normalize: bool
    normalize_rewards: bool
    workers: int
    envs: int
    rollout: int
    rate: float
    rate_schedule: str
    gamma: float
    gae_lambda: float
    entropy_weight: float
    value_weight: float
    max_gradient_norm: float
    reward_scale: float
    epochs: int
    minibatch: int
    clip: float
    sequence: int
    replay: int
    learning_starts: int
    updates_per_step: float
    n_steps: int
    tau: float
    noise: float
    target_every: int
    exploration_steps: int
    final_epsilon: float
    batch: int
    max_lag: int


TYPES = Options.__annotations__ | {"seed": int}
# The settings whose keyword is not their name with underscores.
RENAMED = {
    "algo": "algorithm",
    "lambda": "gae_lambda",
    "env-arg": "env_args",
    "wrapper": "wrappers",
}
KEYWORDS = {name: RENAMED.get(name, name.replace("-", "_")) for name in _native.setting_names()}
SETTINGS = {keyword: name for name, keyword in KEYWORDS.items()}
# For the hint in a message: what Stable-Baselines3 calls them.
SB3_NAMES = {
    "algo": "algorithm",
    "batch_size": "minibatch",
    "buffer_size": "replay",
    "clip_range": "clip",
    "ent_coef": "entropy_weight",
    "learning_rate": "rate",
    "max_grad_norm": "max_gradient_norm",
    "n_envs": "envs",
    "n_epochs": "epochs",
    "policy": "model",
    "tensorboard_log": "logdir",
    "vf_coef": "value_weight",
}


def whole(name: str, value: Any) -> int:
    """Takes a float such as 1e6 too."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value % 1 != 0:
        raise ValueError(f"{name} must be a whole number, not {value!r}")
    return int(value // 1)


def count(name: str, value: Any, least: int) -> int:
    if not least <= (number := whole(name, value)) <= 10**15:
        raise ValueError(f"{name} must be from {least} to 10**15, not {value!r}")
    return number


def optional_count(name: str, value: Any) -> int | None:
    return None if value is None else count(name, value, 1)


def real(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(value)


def as_text(keyword: str, value: Any) -> str:
    wanted = TYPES[keyword]
    if wanted is int:
        return str(whole(keyword, value))
    if wanted is float:
        return repr(real(keyword, value))
    if wanted is bool:
        if not isinstance(value, (bool, np.bool_)):
            raise TypeError(f"{keyword} must be True or False, not {value!r}")
        return "yes" if value else "no"
    if keyword == "hidden":
        if not isinstance(value, (list, tuple, np.ndarray)):
            raise TypeError(f"hidden must be a list of widths, such as [64, 64], not {value!r}")
        return ",".join(str(whole("a width in hidden", width)) for width in value) or "none"
    if not isinstance(value, (str, os.PathLike)):
        raise TypeError(f"{keyword} must be a string, not {value!r}")
    return os.fsdecode(value)


def settings_of(options: Mapping[str, Any]) -> dict[str, str]:
    """The library checks their ranges, and that they apply to the algorithm."""
    for keyword in options.keys() - TYPES.keys():
        similar = difflib.get_close_matches(keyword, TYPES, n=1)
        hint = SB3_NAMES.get(keyword, similar[0] if similar else None)
        raise TypeError(
            f"Agent has no option {keyword!r}. "
            + (f"Did you mean {hint!r}?" if hint else "troupe.rl.Options lists them")
        )
    return {SETTINGS[keyword]: as_text(keyword, value) for keyword, value in options.items()}


def options_of(settings: Mapping[str, str]) -> Options:
    options: dict[str, Any] = {}
    for keyword, wanted in TYPES.items():
        if (text := settings.get(SETTINGS[keyword])) is None:
            continue
        if keyword == "hidden":
            options[keyword] = [int(width) for width in text.split(",") if width != "none"]
        elif wanted is int:
            options[keyword] = int(Decimal(text))  # The command takes 1e6.
        else:
            options[keyword] = (
                text == "yes" if wanted is bool else float(text) if wanted is float else text
            )
    return cast(Options, options)
