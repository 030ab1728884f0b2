"""plot_curves.py TROUPE OUTPUT.svg: trains with the defaults, and draws the logs.

It needs matplotlib and tensorboard, and prints the figures of docs/performance.md.
"""

import json
import statistics
import subprocess
import sys
import tempfile

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

TARGETS = {"CartPole-v1": 475, "Pendulum-v1": -200, "Acrobot-v1": -100}
ALGORITHMS = {"ppo": "#0072b2", "impala": "#e69f00", "a3c": "#009e73"}
SEEDS = 10
POINTS = 40


def draw(axes: Axes, troupe: str, task: str, algorithm: str) -> None:
    results = []
    for seed in range(SEEDS):
        with tempfile.TemporaryDirectory() as logs:
            flags = ["--env", task, "--algo", algorithm, "--seed", str(seed), "--logdir", logs]
            run = subprocess.run([troupe, "rl", "--json", *flags], capture_output=True, check=True)
            results.append(json.loads(run.stdout))
            curve = EventAccumulator(logs).Reload().Scalars("return/mean")
        curve = curve[:: -max(1, len(curve) // POINTS)]
        axes.plot(
            [point.step / 1000 for point in curve],
            [point.value for point in curve],
            color=ALGORITHMS[algorithm],
            linewidth=0.8,
            label=algorithm if seed == 0 else None,
        )
    solved = sum(result["solved"] for result in results)
    steps, seconds = (statistics.median(r[key] for r in results) for key in ("env_steps", "seconds"))
    print(f"| {task} | `{algorithm}` | {solved} | {round(steps, -3):,.0f} | {seconds:.1f} |")


def main(troupe: str, output: str) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "font.family": "sans-serif"})
    figure, panels = plt.subplots(1, len(TARGETS), figsize=(11, 3.2), layout="constrained")
    for axes, (task, target) in zip(panels, TARGETS.items()):
        for algorithm in ALGORITHMS:
            draw(axes, troupe, task, algorithm)
        axes.axhline(target, color="grey", linestyle=":")
        axes.set(title=task, xlabel="thousands of steps")
    panels[0].set_ylabel("mean return of 100 episodes")
    panels[0].legend(loc="lower right")
    figure.savefig(output, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
