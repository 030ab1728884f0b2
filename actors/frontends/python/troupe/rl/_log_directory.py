"""An agent's log directory."""

from __future__ import annotations

import os
from pathlib import Path

from .. import _native
from .._runtime import Runtime
from ._job import logger


class LogDirectory:
    def __init__(self, runtime: Runtime, path: str | os.PathLike[str]) -> None:
        self.runtime, self.path = runtime, Path(path).absolute()
        self.folder = self.path / "checkpoints"
        self.seen = self.contents()

    def contents(self) -> set[Path]:
        return set(self.folder.glob("*.safetensors"))

    def latest(self) -> _native.Checkpoint | None:
        found, skipped = _native.latest_checkpoint(self.runtime._native, self.folder)
        for reason in skipped:
            logger.warning("skipping a checkpoint: %s", reason)
        return found

    def require_own(self) -> None:
        """Refuses to write over what another agent, or another program, has put there."""
        if self.contents() - self.seen:
            raise FileExistsError(
                f"{self.path} has checkpoints that this agent does not come from. Make a new Agent "
                "to resume from them, or give each agent its own logdir"
            )
        _native.require_own_model(self.path / "model.onnx")

    def finish(self, job: _native.Job, last: _native.Checkpoint | None) -> None:
        """`last` is None if the job has left no sound weights."""
        self.seen = self.contents()
        if last is None:
            return
        if job.has_failed or not self.seen:  # Such a job, or one with no steps, has not saved.
            _native.save_checkpoint(self.runtime._native, self.folder, last)
            self.seen = self.contents()
        job.export_policies()
