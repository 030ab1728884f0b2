"""plot_ratios.py docs/performance.md OUTPUT.svg: draws the page's table of ratios.

It needs matplotlib.
"""

import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt

# A workload, its threads, and later its ratio with the least and the greatest of the rounds.
ROW = re.compile(
    r"^\| ([^|]+) \| (\d) \|.*\| \*\*([\d.]+)\*\* \(([\d.]+) to ([\d.]+)\) \|", re.MULTILINE
)
TICKS = [0.5, 1, 2, 5, 10, 20, 50, 100]


def main(page: str, output: str) -> None:
    rows = ROW.findall(Path(page).read_text())[::-1]
    plt.rcParams.update({"svg.fonttype": "none", "font.family": "sans-serif"})
    figure, axes = plt.subplots(figsize=(8, 0.3 * len(rows) + 0.8), layout="constrained")
    for name, threads, *numbers in rows:
        ratio, least, greatest = map(float, numbers)
        label = f"{name.replace('`', '')}, {threads} thread{'' if threads == '1' else 's'}"
        axes.barh(label, ratio - 1, left=1, color="#0072b2" if ratio >= 1 else "#d55e00")
        axes.plot([least, greatest], [label, label], color="black", linewidth=0.8)
        axes.text(1.08 * max(greatest, 1), label, numbers[0], va="center")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.5, 200), xlabel="troupe's speed over the fastest peer's")
    axes.set_xticks(TICKS, [str(tick) for tick in TICKS])
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(output, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
