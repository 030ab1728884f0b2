"""Makes environments from text: an id, keyword arguments and wrappers. No text is run as code."""

from __future__ import annotations

import ast
import importlib
import os
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from ctypes.util import find_library
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from .single import SingleEnvironments
from .vector import Open, VectorEnvironments

NO_LITERAL = (SyntaxError, ValueError, TypeError, MemoryError, RecursionError)


class JsonNames(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        constants = {"true": True, "false": False, "null": None}
        return ast.Constant(constants[node.id]) if node.id in constants else node


def parse(text: str) -> Any:
    return JsonNames().visit(ast.parse(text.strip(), mode="eval").body)


def read_argument(text: str) -> Any:
    try:
        return ast.literal_eval(parse(text))
    except NO_LITERAL:
        return text


def read_wrapper(text: str, package: str) -> Callable[[Any], Any]:
    """A name with no module is looked for in `package`."""
    name, bracket, rest = (piece.strip() for piece in text.partition("("))
    try:
        call = parse(f"f({rest}" if bracket else "f()")
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            raise ValueError
        values = [ast.literal_eval(node) for node in call.args]
        named = {str(word.arg): ast.literal_eval(word.value) for word in call.keywords}
    except NO_LITERAL:
        raise ValueError(
            f'the wrapper "{text}" is not a name with literal arguments, such as '
            "FrameStackObservation(4, padding_type='zero')"
        ) from None
    try:
        wrapper = pkgutil.resolve_name(name if {".", ":"} & set(name) else f"{package}:{name}")
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f'the wrapper "{name}" is not found: {error}') from None
    return lambda environment: wrapper(environment, *values, **named)


class EnvPool(VectorEnv[Any, Any, Any]):
    """A pool that `reset` can seed. EnvPool takes a seed only when a pool is made."""

    def __init__(self, name: str, count: int, arguments: Mapping[str, Any]) -> None:
        envpool = importlib.import_module("envpool")
        self.make = partial(envpool.make, name, "gymnasium", num_envs=count, **arguments)
        self.pool = pool = self.make()
        self.num_envs, self.metadata = count, dict(pool.metadata)
        self.render_mode = arguments.get("render_mode")
        self.reward_threshold = pool.spec.reward_threshold
        self.single_observation_space = pool.observation_space
        self.single_action_space = pool.action_space
        self.observation_space = batch_space(pool.observation_space, count)
        self.action_space = batch_space(pool.action_space, count)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self.pool.close()
            self.pool = self.make(seed=seed)
        if options is None:
            return self.pool.reset()
        return self.pool.reset(np.flatnonzero(options["reset_mask"]).astype(np.int32))

    def step(self, actions: Any) -> Any:
        return self.pool.step(actions)

    def render(self) -> Any:
        return self.pool.render()

    def close_extras(self, **_: Any) -> None:
        self.pool.close()


def choose_headless_opengl() -> None:
    """MuJoCo draws through a window unless told otherwise, and that fails with no display."""
    if {"MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY", "WAYLAND_DISPLAY"}.isdisjoint(os.environ):
        if library := next(filter(find_library, ("OSMesa", "EGL")), None):
            os.environ["MUJOCO_GL"] = library.lower()


@dataclass
class Registered:
    """Makes the environment that an id names. `texts` and `values` are its keyword arguments."""

    name: str
    texts: Mapping[str, str]
    wrappers: Sequence[str | Callable[[Any], Any]]
    values: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.kind, _, self.rest = self.name.partition(":")
        self.is_vector = self.kind in ("vector", "envpool") and bool(self.rest)

    def __call__(self, size: int) -> Any:
        """A vector environment of that size, or else one ordinary environment."""
        if "render_mode" in self.texts:
            choose_headless_opengl()
        package = "gymnasium.wrappers.vector" if self.is_vector else "gymnasium.wrappers"
        layers = [read_wrapper(w, package) if isinstance(w, str) else w for w in self.wrappers]
        # Each environment gets lists and dicts of its own.
        arguments = {key: read_argument(text) for key, text in self.texts.items()}
        arguments.update(self.values)
        if self.is_vector and (self.kind == "envpool" or "ALE/" in self.rest):
            if arguments.get("batch_size"):  # ALE would wait for ever for too large a batch.
                raise ValueError("the asynchronous mode is not supported: leave out batch_size")
            arguments.setdefault("num_threads", 1)  # Each worker has a process.
        made: Any
        if not self.is_vector:
            made = gymnasium.make(self.name, **arguments)
        elif self.kind == "vector":
            made = gymnasium.make_vec(self.rest, size, **arguments)
        else:
            made = EnvPool(self.rest, size, arguments)
        return reduce(lambda inner, wrap: wrap(inner), layers, made)

    def open(self, size: int, closing: ExitStack) -> Any:
        environment = self(size)
        closing.callback(environment.close)
        return environment


def make_all(
    open_one: Open, is_vector: bool, count: int, closing: ExitStack
) -> SingleEnvironments | VectorEnvironments:
    """A worker's `count` environments. `closing` closes them."""
    if is_vector:
        return VectorEnvironments(open_one, count, closing)
    return SingleEnvironments([open_one(1, closing) for _ in range(count)])
