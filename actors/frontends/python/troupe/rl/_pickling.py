"""Sends a pool to a worker's process, which starts with nothing of this program's state."""

from __future__ import annotations

import importlib
import pickle
import sys
from contextlib import suppress

import cloudpickle  # type: ignore[import-untyped]
import gymnasium

from ._pool import Pool


class ForWorker:
    """It unpickles as the pool, once the tasks that this program has registered are known there."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool

    def __reduce__(self) -> tuple[object, ...]:
        packages, specs = set(), []
        for spec in gymnasium.registry.values():
            if isinstance(spec.entry_point, str):
                packages.add(spec.entry_point.replace(":", ".").partition(".")[0])
            with suppress(Exception):  # It matters only if the worker makes that task.
                specs.append(cloudpickle.dumps(spec))
        return register, (packages & sys.modules.keys(), specs, cloudpickle.dumps(self.pool))


def register(packages: set[str], specs: list[bytes], pool: bytes) -> object:
    # A package that registered its tasks later would warn that it overrides them.
    for package in packages:
        with suppress(Exception):
            importlib.import_module(package)
    for pickled in specs:
        with suppress(Exception):
            spec = pickle.loads(pickled)
            gymnasium.registry[spec.id] = spec
    return pickle.loads(pool)


def pickle_for_worker(pool: Pool) -> bytes:
    """What gym_adapter.py reads from its standard input."""
    # In a child that multiprocessing has spawned, the main module has a name that seems importable.
    if (main := sys.modules["__main__"]).__name__ == "__mp_main__":
        cloudpickle.register_pickle_by_value(main)
    try:
        return pickle.dumps(sys.path) + pickle.dumps(ForWorker(pool))
    except Exception as error:
        raise TypeError(
            "with processes=True, cloudpickle must be able to send the environment or its "
            f"factory to a worker, but: {error}"
        ) from error
