"""The agent."""

from __future__ import annotations

import math
import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np

from .. import _native
from .._memory import scope_for
from .._runtime import Runtime
from ._actor import Actor
from ._environments import PYTHON, Environments, EnvSource, Recipe, Wrapper
from ._job import run
from ._log_directory import LogDirectory
from ._options import KEYWORDS, Options, count, optional_count, options_of, real, settings_of, whole
from ._pool import is_environment
from ._progress import progress_bar
from ._results import Evaluation, Status
from ._state import AgentState

Callback = Callable[[Status], object]
DEFAULT_STEPS = 2_000_000


class Agent:
    """Trains a policy on an environment, and then acts with it.

    Args:
        env: A function that makes a Gymnasium environment or a vector environment. Or such an
            environment itself. Or an id, as `gymnasium.make` takes it, which may also start with
            "vector:" for `gymnasium.make_vec`, "envpool:" for EnvPool, or "builtin:" for one of
            troupe's own tasks in C++.
        logdir: The folder for TensorBoard's logs, checkpoints and `model.onnx`. If it has a
            checkpoint, the agent resumes from that. With no `logdir`, nothing is written.
        checkpoint: A checkpoint or another log directory to start from, unless `logdir` has one.
            It may be of another environment that has the same spaces. The agent takes its
            settings, but not its `env_args` or `wrappers`.
        processes: Gives each worker a process of its own, which is restarted if it crashes. By
            default the environments run on the thread that calls `learn` or `evaluate`.
        step_deadline: With `processes`, the seconds that making, resetting or stepping may take.
        env_args: Keyword arguments for an id.
        wrappers: Wrappers for an id, innermost first. Each is a function, or text such as
            "FrameStackObservation(4)".
        device: Where the learner computes: "cpu", "cuda" or "cuda:N".
        **options: The algorithm, the model and their settings: see `Options`.
    """

    def __init__(
        self,
        env: EnvSource,
        *,
        logdir: str | os.PathLike[str] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        processes: bool = False,
        step_deadline: float = 300,
        env_args: Mapping[str, Any] | None = None,
        wrappers: Sequence[Wrapper] = (),
        device: str = "cpu",
        runtime: Runtime | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._recipe = Recipe(env, env_args, wrappers)
        wants_random_seed = options.get("seed", 0) is None
        if wants_random_seed:
            del options["seed"]
        chosen = settings_of(options) | self._recipe.settings()
        if not real("step_deadline", step_deadline) > 0:
            raise ValueError(f"step_deadline must be above 0, not {step_deadline}")
        # Nothing could end a step on the caller's own thread, which may be in a debugger.
        self._step_deadline = float(step_deadline) if processes else math.inf
        self._processes, self._device = bool(processes), _native.Device.named(str(device))
        self._scope = scope_for(runtime, None)
        self._runtime = self._scope.runtime

        directory = None if logdir is None else LogDirectory(self._runtime, logdir)
        saved = directory.latest() if directory else None
        may_differ = saved is None and checkpoint is not None
        if saved is None and checkpoint is not None:
            saved = _native.checkpoint_to_start_from(self._runtime._native, Path(checkpoint))
        if wants_random_seed and (saved is None or may_differ):
            chosen["seed"] = str(secrets.randbits(32))

        def settings_from(chosen: dict[str, str]) -> _native.Settings:
            try:
                return _native.Settings(chosen, saved, may_differ, KEYWORDS)
            except ValueError as error:
                if str(error).startswith("the log directory has a run whose env"):
                    error.add_note("To go on from its weights there, pass it as checkpoint=")
                raise

        # Some settings say how to read the spaces, and the defaults of others depend on the task.
        self._settings = settings_from(chosen)
        self._recipe.inherit(self._settings)
        self._environments = environments = self._find_environments(self._recipe, {})
        chosen = self._with_sizes({"env": PYTHON + environments.task.name} | chosen)
        self._settings = settings_from(chosen)
        self._settings.complete(environments.native, self._most_workers())

        make_actor = partial(
            Actor, self._runtime, self._settings, environments.native, environments.task
        )
        self._state = AgentState(make_actor, saved, directory)
        self._scope._adopt(self)

    def _find_environments(self, recipe: Recipe, extra: Mapping[str, str]) -> Environments:
        return Environments(
            self._runtime, recipe, self._settings, self._processes, self._step_deadline, extra
        )

    def _with_sizes(self, chosen: dict[str, str]) -> dict[str, str]:
        """An environment that is already made, or a vector of a fixed size, decides some."""
        if (size := self._environments.task.size) is not None:
            if chosen.setdefault("envs", str(size)) != str(size):
                raise ValueError(
                    f"envs is {chosen['envs']}, but the vector has {size} environments"
                )
        if is_environment(self._recipe.env):
            return {"workers": "1", "envs": "1"} | chosen
        return chosen

    def _most_workers(self) -> int:
        if self._recipe.is_builtin:
            return 4
        if self._environments.in_processes:
            return 1 << self._runtime.threads.bit_length() - 1
        # While Python steps one worker's environments, troupe chooses the other's actions.
        return 2 if self._environments.task.size is None else 1

    @property
    def steps(self) -> int:
        """The environment steps that it has learnt from, also before any resume."""
        self._state.settle()
        return self._state.steps

    @property
    def options(self) -> Options:
        """All its settings, with the defaults that it has taken."""
        return options_of(self._settings.all)

    def learn(
        self,
        steps: int | None = None,
        *,
        total_steps: int | None = None,
        target_return: float | None = None,
        callback: Callback | Sequence[Callback] = (),
        progress: bool | None = None,
        checkpoint_every: int = 100_000,
        eval_every: int | None = None,
        eval_episodes: int = 10,
        max_episode_steps: int | None = None,
    ) -> Status:
        """Trains, and returns after the update that reaches the steps or the target.

        It may be called again, and then goes on with new episodes. After Ctrl-C, or an exception in
        a callback or an environment, the agent saves what it has learnt before that is raised.

        Args:
            steps: How many more environment steps to learn from.
            total_steps: In place of `steps`, the count to reach over all calls and resumes. With
                neither, it is 2,000,000, and the target is the task's own threshold.
            target_return: Ends the training when the last 100 episodes average this.
            callback: A function, or several, that gets the `Status` after each update, on this
                thread. The learner waits for it. It may call `predict`, `evaluate` and `export`,
                and ends the training if it returns False.
            progress: Whether to show a bar. By default it shows in a terminal and in a notebook.
            checkpoint_every: The steps between checkpoints in `logdir`, besides one at the end.
            eval_every: The steps between evaluations. `logdir` keeps the best one's policy, as
                `best.safetensors` and `best.onnx`.
            eval_episodes: The episodes of each of those evaluations.
            max_episode_steps: Truncates their episodes.
        """
        callbacks = list(callback) if isinstance(callback, Sequence) else [callback]
        if not all(map(callable, callbacks)):
            raise TypeError(f"callback must be a function or a list of them, not {callback!r}")
        if steps is not None and total_steps is not None:
            raise TypeError("learn takes steps or total_steps, and not both")
        threshold = self._environments.native.reward_threshold
        goal = threshold if target_return is None else real("target_return", target_return)
        state, start = self._state, self.steps
        if steps is not None:
            total_steps = start + count("steps", steps, 0)
        stops_at_goal = target_return is not None or total_steps is None
        end = DEFAULT_STEPS if total_steps is None else count("total_steps", total_steps, 0)

        def report(fields: dict[str, Any]) -> Status:
            mean = fields["mean_return"]
            fields["solved"] = goal is not None and fields["episodes"] >= 100 and mean >= goal
            if mean is not None:
                bar.set_postfix_str(f"return {mean:.1f}", refresh=False)
            bar.update(max(0, min(fields["steps"], end) - start) - bar.n)
            state.steps = fields["steps"]
            return Status(**fields)

        def after_update(fields: dict[str, Any]) -> None:
            status = report(fields)
            for function in callbacks:
                if (result := function(status)) is False or result is np.False_:
                    self.stop()

        job = _native.Job(self._runtime._native)
        try:
            with state.lock:
                state.begin(job)
                job.learn(
                    self._settings,
                    self._environments.native,
                    state.saved,
                    logdir=state.logdir.path if state.logdir else None,
                    max_steps=end,
                    target_return=goal if stops_at_goal else None,
                    checkpoint_every=count("checkpoint_every", checkpoint_every, 1),
                    eval_every=optional_count("eval_every", eval_every) or 0,
                    eval_episodes=count("eval_episodes", eval_episodes, 1),
                    max_episode_steps=optional_count("max_episode_steps", max_episode_steps),
                    step_deadline=self._step_deadline,
                    device=self._device,
                    has_callback=bool(callbacks),
                )
            with progress_bar(progress, max(0, end - start), "step") as bar:
                return report(run(job, self._environments.pool, after_update))
        finally:
            job.abandon()
            state.settle()
            if state.is_closed:
                self._environments.pool.close()

    def stop(self) -> None:
        """Makes a `learn` in progress save a checkpoint and return. Any thread may call it."""
        self._state.stop()

    def predict(
        self,
        observation: Any,
        *,
        deterministic: bool = True,
        action_mask: Any = None,
        episode_start: Any = None,
    ) -> Any:
        """The action for an observation, in the form that the environment's `step` takes.

        For a batch of observations, as a vector environment gives, it returns a batch of actions.

        Args:
            deterministic: Takes the most likely action. Otherwise it draws one from the policy.
            action_mask: The mask, if the environment gives it in its info or by a method.
            episode_start: For a recurrent policy, whether this is an episode's first observation,
                or that for each row. The agent carries the policy's state from call to call.
        """
        with self._state.lock:
            actor = self._state.present_actor()
            return actor.act(observation, deterministic, action_mask, episode_start)

    def evaluate(
        self,
        episodes: int = 10,
        *,
        seed: int | None = None,
        env: EnvSource | None = None,
        max_episode_steps: int | None = None,
        video: str | os.PathLike[str] | None = None,
        progress: bool | None = False,
    ) -> Evaluation:
        """Plays episodes one after another, always with the most likely action.

        Args:
            seed: For the first reset. Later resets have none. By default it is the agent's seed.
            env: Another environment with the same spaces, in any form that `Agent` takes.
            max_episode_steps: Truncates the episodes. Without it, one of 100,000 steps is an error.
            video: Records the first episode in this .mp4, .webm or .gif file, with ffmpeg. Unless
                the environment is an id, it must have `render_mode="rgb_array"`.
            progress: Whether to show a bar. None shows it in a terminal and in a notebook.
        """
        episodes = count("episodes", episodes, 1)
        seed = int(self._settings.all["seed"]) if seed is None else whole("seed", seed)
        if not 0 <= seed < 2**64:
            raise ValueError(f"seed must be from 0 to 2**64 - 1, not {seed}")
        policy = self._state.present_actor().policy
        with ExitStack() as stack:
            recipe = self._recipe if env is None else Recipe(env, None, ())
            needs_frames = video is not None and recipe.id is not None and not recipe.is_builtin
            environments = self._environments
            if env is not None or needs_frames:
                extra = {"render_mode": "rgb_array"} if needs_frames else {}
                environments = self._find_environments(recipe, extra)
                stack.callback(environments.pool.close)
            job = stack.enter_context(closing(_native.Job(self._runtime._native)))
            job.evaluate(
                policy,
                environments.native,
                episodes=episodes,
                seed=seed,
                max_episode_steps=optional_count("max_episode_steps", max_episode_steps),
                video=None if video is None else Path(video),
                step_deadline=self._step_deadline,
            )
            bar = stack.enter_context(progress_bar(progress, episodes, "episode"))
            return Evaluation(*run(job, environments.pool, lambda _: bar.update()))

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Writes the policy as an ONNX file, and returns its path.

        The model takes "observations", or else the parts of a Dict or a Tuple, each with a row for
        each observation. It gives the most likely "action".
        """
        policy = self._state.present_actor().policy
        policy.export(path := Path(path))
        return path

    def close(self) -> None:
        """Frees the weights and the replay buffer, and closes the environments that it has made."""
        self._state.close()
        self._environments.pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
