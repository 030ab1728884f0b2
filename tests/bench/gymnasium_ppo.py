"""Times PPO on a Gymnasium environment: troupe, Stable-Baselines3 and the bare environment.

Run it with a Python that has troupe, stable-baselines3 and the environment. All three run back to
back on the same CPUs, which any process of troupe's shares too. Each round prints a line of JSON,
with steps a second. Starting is left out of all three.
"""

import argparse
import json
import os
import time

import gymnasium
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import troupe

# Both sides get Stable-Baselines3's defaults, and normalise their observations.
BATCH, EPOCHS, MINIBATCH, RATE = 2048, 10, 64, 3e-4


def time_troupe(job: argparse.Namespace) -> float:
    agent = troupe.rl.Agent(
        lambda: gymnasium.make(job.env),
        processes=job.processes,
        workers=job.workers,
        envs=job.envs // job.workers,
        rollout=BATCH // job.envs,
        epochs=EPOCHS,
        minibatch=MINIBATCH,
        rate=RATE,
        gamma=0.99,
        gae_lambda=0.95,
        hidden=[64, 64],
        normalize=True,
    )
    ends: list[float] = []
    with agent:
        agent.learn(BATCH + job.steps, callback=lambda _: ends.append(time.perf_counter()))
    return ends[-1] - ends[0]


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
    start = time.perf_counter()
    agent.learn(job.steps, reset_num_timesteps=False)
    return time.perf_counter() - start


def time_environment(job: argparse.Namespace) -> float:
    environment = gymnasium.make(job.env)
    environment.reset(seed=0)
    actions = [environment.action_space.sample() for _ in range(job.steps)]
    start = time.perf_counter()
    for action in actions:
        _, _, terminated, truncated, _ = environment.step(action)
        if terminated or truncated:
            environment.reset()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="Hopper-v4")
    parser.add_argument("--envs", type=int, default=8, help="over all workers")
    parser.add_argument("--workers", type=int, default=1, help="an Agent's default is 2")
    parser.add_argument("--processes", action="store_true", help="as troupe rl runs them")
    parser.add_argument("--cpus", type=int, default=1)
    parser.add_argument("--steps", type=int, default=16 * BATCH)
    parser.add_argument("--rounds", type=int, default=3)
    job = parser.parse_args()

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-job.cpus :])
    torch.set_num_threads(1)  # More make networks of this size slower.
    torch.set_flush_denormal(True)
    torch.distributions.Distribution.set_default_validate_args(False)
    timers = {"troupe": time_troupe, "sb3": time_sb3, "environment": time_environment}
    for _ in range(job.rounds):
        rates = {name: round(job.steps / timer(job)) for name, timer in timers.items()}
        print(json.dumps(rates | {"ratio": round(rates["troupe"] / rates["sb3"], 2)}), flush=True)


if __name__ == "__main__":
    main()
