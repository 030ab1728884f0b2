"""Times PPO on a Gymnasium environment: troupe, Stable-Baselines3 and the bare environment.

Run it with a Python that has stable-baselines3 and gymnasium[mujoco]. All three run back to back on
one core, and troupe's Python process shares that core. Each round prints a line of JSON, with steps
a second. Starting Python is left out of all three.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gymnasium
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

# Both sides get Stable-Baselines3's defaults, and normalise their observations.
BATCH, EPOCHS, MINIBATCH, RATE = 2048, 10, 64, 3e-4


def cpu_seconds(work: Callable[[], object]) -> float:
    """Counts this process and its children, and so not other load on the core."""
    before = sum(os.times()[:4])
    work()
    return sum(os.times()[:4]) - before


def time_troupe(job: argparse.Namespace) -> float:
    def train(steps: int) -> None:
        with tempfile.TemporaryDirectory() as logdir:
            flags = {
                "env": f"gym:{job.env}",
                "python": sys.executable,
                "algo": "ppo",
                "steps": steps,
            }
            flags |= {"workers": 1, "threads": 1, "envs": job.envs, "rollout": BATCH // job.envs}
            flags |= {"epochs": EPOCHS, "minibatch": MINIBATCH, "rate": RATE, "hidden": "64,64"}
            flags |= {"normalize": "yes", "target-return": 1e9, "logdir": logdir}
            words = [f"--{name}={value}" for name, value in flags.items()]
            subprocess.run([job.troupe, "rl", *words], check=True, capture_output=True)

    return cpu_seconds(partial(train, BATCH + job.steps)) - cpu_seconds(partial(train, BATCH))


def time_sb3(job: argparse.Namespace) -> float:
    environments = make_vec_env(job.env, job.envs, seed=0, env_kwargs={"render_mode": None})
    agent = sb3.PPO(
        "MlpPolicy",
        VecNormalize(environments, norm_reward=False),
        learning_rate=RATE,
        n_steps=BATCH // job.envs,
        batch_size=MINIBATCH,
        n_epochs=EPOCHS,
        policy_kwargs={"optimizer_kwargs": {"eps": 1e-5, "fused": True}},
        device="cpu",
    )
    agent.learn(BATCH)
    return cpu_seconds(partial(agent.learn, job.steps, reset_num_timesteps=False))


def time_environment(job: argparse.Namespace) -> float:
    environment = gymnasium.make(job.env)
    environment.reset(seed=0)
    actions = [environment.action_space.sample() for _ in range(job.steps)]

    def play() -> None:
        for action in actions:
            _, _, terminated, truncated, _ = environment.step(action)
            if terminated or truncated:
                environment.reset()

    return cpu_seconds(play)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--troupe", default=Path(__file__).parents[2] / "build/bin/troupe")
    parser.add_argument("--env", default="Hopper-v4")
    parser.add_argument("--envs", type=int, default=8)
    parser.add_argument("--steps", type=int, default=16 * BATCH)
    parser.add_argument("--rounds", type=int, default=3)
    job = parser.parse_args()

    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.distributions.Distribution.set_default_validate_args(False)
    timers = {"troupe": time_troupe, "sb3": time_sb3, "environment": time_environment}
    for _ in range(job.rounds):
        rates = {name: round(job.steps / timer(job)) for name, timer in timers.items()}
        print(json.dumps(rates | {"ratio": round(rates["troupe"] / rates["sb3"], 2)}), flush=True)


if __name__ == "__main__":
    main()
