"""Draws the first table of benchmarks.md, so that its figures stand in one place: `make docs`."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent


def speed_ups() -> dict[str, float]:
    section = (DOCS / "benchmarks.md").read_text().split("\n## ")[1]
    return {
        work: float(ratio)
        for work, ratio in re.findall(r"^\| ([^|]+) \|.* \*\*([\d.]+)x\*\*", section, re.MULTILINE)
    }


if __name__ == "__main__":
    ratios = speed_ups()
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(ratios), list(ratios.values()), color="#2f6db5"), fmt="%gx", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="times as fast as stock Spark, on two cores")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "images/speed.png", dpi=110)
