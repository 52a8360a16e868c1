"""The whole reference recipe through spark-submit on a generated log: its time and its peak memory.

The default is the reference size, 1.86M rows by 151 inputs, with categories and gaps.
"""

from __future__ import annotations

import shutil
import subprocess
import sys

import psutil

from benchmarks.click_log import CATEGORIES, click_log
from benchmarks.harness import arguments, peak_memory, print_header, print_row, timed


def is_driver(process: psutil.Process) -> bool:
    words = process.cmdline()
    return len(words) > 1 and words[1].endswith("jobs/train.py")


def main() -> None:
    parser = arguments(__doc__, rows=1_860_000)
    parser.add_argument("--columns", type=int, default=151)
    given = parser.parse_args()
    path, run = (
        click_log(given.work, given.rows, given.columns - len(CATEGORIES), gaps=0.1),
        given.work / "reference",
    )
    shutil.rmtree(run, ignore_errors=True)
    settings = {
        "input": path,
        "output": run,
        "labels": "null",
        "label": "y_7d",
        "levels.0.labels": "[y, y_7d]",
    }
    command = [
        "spark-submit",
        "--properties-file",
        "conf/spark/local.conf",
        "jobs/train.py",
        "conf/reference.yaml",
    ]
    command += [
        "--categorical",
        ",".join(CATEGORIES),
        *(f"--set={key}={value}" for key, value in settings.items()),
    ]
    with peak_memory(is_driver) as peaks:
        first = timed(lambda: subprocess.run(command, check=True, stdout=sys.stderr))
    again = timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))
    print_header(
        [
            "rows",
            "inputs",
            "seconds",
            "peak GB, all processes",
            "peak GB, driver's Python",
            "unchanged rerun, s",
        ]
    )
    print_row(
        [given.rows, given.columns, round(first.seconds), peaks["all"], peaks["part"], round(again.seconds)]
    )


if __name__ == "__main__":
    main()
