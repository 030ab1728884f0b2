"""Finds out what the user's environment is, and where it is to run."""

from __future__ import annotations

import ast
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any, TypeAlias

import gymnasium
from gymnasium.vector import VectorEnv

from .. import _native
from .._runtime import Runtime
from ._gym.make import NO_LITERAL, Registered, read_argument
from ._job import run
from ._pickling import pickle_for_worker
from ._pool import Copies, Factory, Pool, Task, is_environment

AnyEnv: TypeAlias = gymnasium.Env[Any, Any] | VectorEnv[Any, Any, Any]
EnvSource: TypeAlias = str | AnyEnv | Callable[[], AnyEnv]
Wrapper: TypeAlias = str | Callable[[Any], Any]

BUILTIN, GYM, PYTHON = "builtin:", "gym:", "python:"


def is_literal(value: Any) -> bool:
    try:
        return bool(ast.literal_eval(repr(value)) == value)
    except NO_LITERAL:
        return False


class Recipe:
    """How to make the environment. An id with literal arguments is one that `troupe rl` can make."""

    def __init__(
        self, env: EnvSource, arguments: Mapping[str, Any] | None, wrappers: Sequence[Wrapper]
    ) -> None:
        if not (isinstance(env, str) or is_environment(env) or callable(env)):
            raise TypeError(
                "env must be a Gymnasium id, a function that makes an environment, or an "
                f"environment, and not a {type(env).__name__}"
            )
        if not isinstance(arguments, Mapping | None):
            raise TypeError(f"env_args must be a dict, not {arguments!r}")
        if not isinstance(wrappers, list | tuple) or not all(
            isinstance(wrapper, str) or callable(wrapper) for wrapper in wrappers
        ):
            raise TypeError(f"wrappers must be a list of names or functions, not {wrappers!r}")
        self.env, self.arguments, self.wrappers = env, dict(arguments or {}), list(wrappers)
        self.is_builtin = isinstance(env, str) and env.startswith(BUILTIN)
        self.id = env.removeprefix(BUILTIN).removeprefix(GYM) if isinstance(env, str) else None
        if (self.id is None or self.is_builtin) and (self.arguments or self.wrappers):
            raise ValueError("env_args and wrappers apply only to a Gymnasium id")
        self.is_text = (
            self.id is not None
            and all(map(is_literal, self.arguments.values()))
            and all(isinstance(wrapper, str) for wrapper in self.wrappers)
        )

    def settings(self) -> dict[str, str]:
        """What a checkpoint keeps of it, as far as that is known before it is made."""
        if self.id is None:
            return {}
        if not self.is_text:
            return {"env": PYTHON + self.id}
        settings = {
            "env": self.id if self.is_builtin else GYM + self.id,
            "env-arg": "\n".join(f"{key}={value!r}" for key, value in self.arguments.items()),
            "wrapper": "\n".join(map(str, self.wrappers)),
        }
        return {name: text for name, text in settings.items() if text}

    def inherit(self, settings: _native.Settings) -> None:
        """Adds the arguments and wrappers of the run that is resumed."""
        if self.is_text:
            self.arguments = {key: read_argument(text) for key, text in settings.arguments.items()}
            self.wrappers = list(settings.wrappers)

    def maker(self, extra: Mapping[str, str]) -> Callable[[int], Any]:
        """`extra` has more arguments for an id, as text."""
        if self.id is None:
            return Copies(self.env) if is_environment(self.env) else Factory(self.env)  # type: ignore[arg-type]
        values = {key: value for key, value in self.arguments.items() if key not in extra}
        if self.is_text:  # Each environment then gets lists and dicts of its own.
            return Registered(
                self.id, {k: repr(v) for k, v in values.items()} | dict(extra), self.wrappers
            )
        return Registered(self.id, extra, self.wrappers, values)


class Environments:
    """The environments of a recipe. Making this makes and resets one, to find its spaces."""

    def __init__(
        self,
        runtime: Runtime,
        recipe: Recipe,
        settings: _native.Settings,
        processes: bool,
        step_deadline: float,
        extra: Mapping[str, str],
    ) -> None:
        self.pool = Pool(
            recipe.maker(extra),
            settings.flatten_observations,
            settings.joint_actions,
        )
        self.in_processes = processes and not recipe.is_builtin
        if self.in_processes:
            self.probe_in_process(runtime, recipe.id, step_deadline)
        else:
            self.probe_here()
        if recipe.is_builtin:  # Gymnasium's twin of it has given the spaces, for `predict`.
            self.native = _native.Environment.builtin(str(recipe.id))

    def probe_here(self) -> None:
        memory = _native.MemoryFile()
        with ExitStack() as stack:
            server = self.pool.serve(1, memory.fileno(), stack)
            description = server.reset(0)
            self.task: Task = server.task()
        self.native = _native.Environment.local(self.task.name, description)

    def probe_in_process(self, runtime: Runtime, name: str | None, seconds: float) -> None:
        factory = pickle_for_worker(self.pool)
        with closing(_native.Job(runtime._native)) as job:
            job.probe(name or "factory", sys.executable, factory)
            description, pickled = run(job, self.pool, seconds=seconds)
        self.task = pickle.loads(pickled)
        self.native = _native.Environment.remote(
            self.task.name, description, sys.executable, factory
        )
