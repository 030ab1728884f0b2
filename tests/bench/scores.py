"""Trains the agents of docs/rl-scores.md, prints that page's table, and draws its chart.

It needs Gymnasium with MuJoCo and Box2D, MiniGrid, matplotlib and tensorboard. Each run has one
thread and a folder in RUNS. A run that has finished is not repeated, and one that has not resumes.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

POINTS = 50


@dataclass(frozen=True)
class Task:
    name: str
    flags: str
    goal: float
    seeds: int = 3

    def folder(self, runs: Path, seed: int) -> Path:
        return runs / f"{self.name.replace(',', '').replace(' ', '-')}-{seed}"


MUJOCO = "--steps 1000000 --normalize-rewards yes --rate-schedule linear"
LANDER = "--steps 1000000 --target-return 200"
SMALL_LANDER = f"--env gym:LunarLanderContinuous-v3 --hidden 64,64 {LANDER}"
BLIND = "--env gym:CartPole-v1 --wrapper score_wrappers:HideVelocities --steps 1000000 --target-return 475"
PIXELS = "--wrapper minigrid.wrappers:RGBImgPartialObsWrapper --wrapper minigrid.wrappers:ImgObsWrapper"
TASKS = [
    Task("PPO, Hopper", f"--env gym:Hopper-v4 {MUJOCO}", 2383 - 272),
    Task("PPO, Walker2d", f"--env gym:Walker2d-v4 {MUJOCO}", 2288 - 572),
    Task("PPO, HalfCheetah", f"--env gym:HalfCheetah-v4 {MUJOCO}", 1443 - 46),
    Task("SAC, HalfCheetah", "--env gym:HalfCheetah-v4 --algo sac --updates-per-step 0.25 --steps 1000000",
         9635 - 1424, seeds=1),
    Task("SAC, LunarLanderContinuous", f"--algo sac {SMALL_LANDER}", 200),
    Task("TD3, LunarLanderContinuous", f"--algo td3 {SMALL_LANDER}", 200),
    Task("DQN, LunarLander", f"--algo dqn --env gym:LunarLander-v3 {LANDER}", 200),
    Task("PPO with an LSTM, blind CartPole", f"--model lstm --normalize-rewards yes {BLIND}", 475),
    Task("PPO with an MLP, blind CartPole", BLIND, 475, seeds=1),
    Task("PPO with a CNN, DoorKey",
         f"--env gym:minigrid:MiniGrid-DoorKey-5x5-v0 {PIXELS} --steps 1000000 --target-return 0.9", 0.9),
]


def train(troupe: str, task: Task, folder: Path, seed: int) -> None:
    result = folder.with_suffix(".json")
    if result.exists():
        return
    command = [troupe, "rl", *shlex.split(task.flags), "--seed", str(seed), "--threads", "1"]
    command += ["--python", sys.executable, "--logdir", str(folder), "--json"]
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "PYTHONDONTWRITEBYTECODE": "1"}
    result.write_bytes(subprocess.run(command, stdout=subprocess.PIPE, env=variables, check=True).stdout)


def report(axes: Axes, task: Task, runs: Path) -> None:
    folders = [task.folder(runs, seed) for seed in range(1, task.seeds + 1)]
    results = [json.loads(folder.with_suffix(".json").read_text()) for folder in folders]
    returns = [result["mean_return"] for result in results]
    digits = 2 if task.goal < 1 else 0
    each = "; ".join(f"{value:,.{digits}f}" for value in returns)
    steps = "; ".join(f"{result['env_steps'] / 1000:,.0f}" for result in results)
    print(f"| {task.name} | {task.goal:,} | {statistics.fmean(returns):,.{digits}f} | {each} | {steps} |")
    for folder in folders:
        curve = EventAccumulator(str(folder), {"scalars": 0}).Reload().Scalars("return/mean")
        curve = curve[:: -max(1, len(curve) // POINTS)]
        axes.plot([point.step / 1000 for point in curve], [point.value for point in curve], linewidth=1)
    axes.axhline(task.goal, color="grey", linestyle=":")
    axes.set_title(task.name, fontsize=10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("troupe")
    parser.add_argument("runs", type=Path, metavar="RUNS")
    parser.add_argument("--only", default="", help="train only the tasks whose names contain this")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--chart", type=Path, help="an SVG file to write; the table is printed with it")
    arguments = parser.parse_args()
    tasks = [task for task in TASKS if arguments.only in task.name]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        started = [
            pool.submit(train, arguments.troupe, task, task.folder(arguments.runs, seed), seed)
            for task in tasks
            for seed in range(1, task.seeds + 1)
        ]
    for run in started:
        run.result()
    if not arguments.chart:
        return
    plt.rcParams.update({"svg.fonttype": "none", "font.family": "sans-serif", "font.size": 8})
    figure, panels = plt.subplots(4, 3, figsize=(10, 9), layout="constrained")
    for axes, task in zip(panels.flat, tasks):
        report(axes, task, arguments.runs)
    for axes in panels.flat[len(tasks) :]:
        axes.remove()
    figure.supxlabel("thousands of steps")
    figure.supylabel("mean return of the last 100 episodes")
    figure.savefig(arguments.chart, metadata={"Date": None})


if __name__ == "__main__":
    main()
