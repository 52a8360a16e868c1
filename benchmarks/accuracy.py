"""The default recipe through the command line, as a new user runs it: test loss and time on each public table."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import arguments, print_header, print_row, timed
from sparkstack.kernels.losses import mean_and_error, row_losses

# The label, and the best test loss among XGBoost, LightGBM, CatBoost and AutoGluon (300 s on two cores).
TABLES = {
    "amazon": ("ACTION", 0.1440),
    "criteo": ("click", 0.4644),
    "bank": ("y", 0.2743),
    "letter": ("Letter", 0.1127),
    "diamonds": ("price", 512.6),
    "talkingdata": ("is_attributed", None),
}


def sparkstack(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "sparkstack", *map(str, words)], check=True, stdout=sys.stderr)


def test_loss(rows: pd.DataFrame, label: str, metrics: dict) -> tuple[float, float, str]:
    """The loss, its standard error, and for a binary label the mean prediction beside the true rate."""
    task, classes = metrics["task"], metrics["classes"]
    if task == "regression":
        mean, error = mean_and_error(row_losses(task, rows[label].to_numpy(), rows["prediction"].to_numpy()))
        return mean**0.5, error / (2 * mean**0.5), ""
    truth = rows[label].astype(str).map({name: number for number, name in enumerate(classes)}).to_numpy()
    found = rows[
        "probability" if task == "binary" else [f"probability_{name}" for name in classes]
    ].to_numpy()
    rates = f"{found.mean():.4f} / {truth.mean():.4f}" if task == "binary" else ""
    return *mean_and_error(row_losses(task, truth, found)), rates


def measure(name: str, data: Path, work: Path, preset: str) -> list[object]:
    (label, peer), run, scores = TABLES[name], work / name, work / f"{name}.csv"
    shutil.rmtree(run, ignore_errors=True)
    flags = ["--label", label, "--id", "id", "--preset", preset]
    training = timed(
        lambda: sparkstack("train", "--input", data / name / "train.csv.gz", "--output", run, *flags)
    )
    scoring = timed(
        lambda: sparkstack(
            "score", "--model", run, "--input", data / name / "test.csv.gz", "--output", scores
        )
    )
    metrics = json.loads((run / "metrics.json").read_bytes())
    test = pd.read_csv(data / name / "test.csv.gz", sep=None, engine="python")[["id", label]]
    loss, error, rates = test_loss(test.merge(pd.read_csv(scores), validate="1:1"), label, metrics)
    held = next(line["holdout"] for line in metrics["leaderboard"] if line["name"] == metrics["shipped"])
    apart = abs(held["loss"] - loss) / np.hypot(held["error"], error)
    against = f"{peer:g} | {loss / peer - 1:+.1%}" if peer else " | "
    return [
        name,
        loss,
        against,
        held["loss"],
        f"{apart:.1f}",
        rates,
        round(training.seconds),
        round(scoring.seconds),
    ]


def main() -> None:
    parser = arguments(__doc__, data=True)
    parser.add_argument("--only", nargs="+", choices=list(TABLES), default=list(TABLES))
    parser.add_argument("--preset", default="balanced")
    given = parser.parse_args()
    names = ["table", "test loss", "best peer", "change", "holdout loss", "standard errors apart"]
    print_header([*names, "mean probability / rate", "train, s", "score, s"])
    for name in given.only:
        print_row(measure(name, given.data, given.work, given.preset))


if __name__ == "__main__":
    main()
