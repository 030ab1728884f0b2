"""What an agent has learnt, which passes from each training job to the next."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress

from .. import _native
from ._actor import Actor
from ._log_directory import LogDirectory


class AgentState:
    """Ctrl-C can strike between any two lines. So a job stays here until all of its results have
    been taken, and whoever next needs the state takes what is left of them.
    """

    def __init__(
        self,
        make_actor: Callable[[], Actor],
        saved: _native.Checkpoint | None,
        logdir: LogDirectory | None,
    ) -> None:
        self.make_actor, self.saved, self.logdir = make_actor, saved, logdir
        self.lock = threading.RLock()
        self.job: _native.Job | None = None
        self.steps = saved.step if saved else 0
        self.is_closed = False
        self.actor: Actor | None = None
        self.present_actor()

    def present_actor(self) -> Actor:
        """It has the weights that the learner has now."""
        with self.lock:
            self.settle()
            if self.is_closed:
                raise ValueError("the agent is closed")
            if self.actor is None:
                actor = self.make_actor()
                if self.saved:
                    actor.policy.restore(self.saved)
                self.actor = actor
            if self.job is not None and self.job.has_resumed:
                self.job.share_weights(self.actor.policy)
            return self.actor

    def begin(self, job: _native.Job) -> None:
        with self.lock:
            self.present_actor()
            if self.job is not None:
                raise RuntimeError("the agent is already learning")
            if self.logdir:
                self.logdir.require_own()
            self.job = job

    def settle(self) -> None:
        """Takes the results of the job, once nobody serves it any more."""
        with self.lock:
            if (job := self.job) is None or not job.is_abandoned:
                return
            job.wait_for_end()
            try:
                if job.has_resumed:
                    self.take_results(job)
            except Exception:
                self.forget(job)
                raise
            self.forget(job)

    def take_results(self, job: _native.Job) -> None:
        try:
            self.saved, is_sound = job.checkpoint(), True
        except _native.Error:  # A loss was not finite, or the runtime has stopped.
            self.actor, is_sound = None, False
            if self.logdir:
                with suppress(_native.Error):
                    self.saved = self.logdir.latest() or self.saved
        self.steps = self.saved.step if self.saved else 0
        if self.saved and self.actor:
            self.actor.policy.restore(self.saved)
        if self.logdir:
            self.logdir.finish(job, self.saved if is_sound else None)

    def forget(self, job: _native.Job) -> None:
        self.job = None
        job.close()
        if self.is_closed:
            self.saved = None

    def stop(self) -> None:
        with self.lock:
            if self.job is not None:
                self.job.stop()

    def close(self) -> None:
        with self.lock, suppress(_native.Error):  # In a forked child, there is nothing to stop.
            actor, self.actor, self.saved, self.is_closed = self.actor, None, None, True
            self.stop()
            if actor:
                actor.policy.close()
