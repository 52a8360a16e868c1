"""Everything public, timed once each: stages, learners and commands at two sizes, and jobs on awkward shapes."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml
from pyspark.ml import Pipeline
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

import sparkstack as ss
from benchmarks.accuracy import sparkstack as command
from benchmarks.click_log import CATEGORIES, click_log, number_names
from benchmarks.harness import arguments, consume, print_header, print_row, session, timed
from benchmarks.learners_speed import LEARNERS
from sparkstack import learners
from sparkstack.learners import Chain, ElasticNet, XGBoost

IDS, NUMBERS = list(CATEGORIES), number_names()
LABELLED = {"inputCols": [*IDS, *NUMBERS], "categoricalCols": IDS, "labelCol": "y"}


def is_wanted(only: list[str], name: str) -> bool:
    return not only or any(word in name for word in only)


def stages() -> Iterator[tuple[str, Any]]:
    trees, linear = XGBoost(n_estimators=20), ElasticNet(alpha=1e-4, scale_indicators=False)
    for method in ("lda", "nmf", "lsa"):
        yield f"CooccurrenceTopics, {method}", ss.CooccurrenceTopics(inputCols=IDS, method=method)
    for stage in (
        ss.ConversionLabels(startCol="at", convertedCol="converted_at", horizons=[7], asOf="2027-01-01"),
        ss.FoldTargetEncoder(inputCols=IDS, crosses=2, labelCol="y"),
        ss.GroupCounts(groups=["ip", ["ip", "app"]], distinct=["os"], shares=True),
        ss.HashedFeatures(inputCols=IDS),
        ss.OneHot(inputCols=IDS),
        ss.MissingFlags(inputCols=NUMBERS),
        ss.TextFeatures(inputCol="text"),
        ss.TimeGaps(groups=["ip"], timeCol="at"),
        ss.LeafFeatures(learner=trees, **LABELLED),
        ss.Blend(inputCols=NUMBERS[:5], method="greedy", labelCol="x5"),
        ss.Stack(
            levels=[ss.OutOfFold(learners={"a": linear}, **LABELLED), ss.OutOfFold(learners={"b": linear})]
        ),
    ):
        yield type(stage).__name__, stage
    alone = [*LEARNERS.values(), learners.MLP(), learners.Neighbours()]
    steps = [learners.Counts(), learners.TargetRates(), learners.Leaves(trees), learners.Ranks()]
    steps += [learners.Logits(), learners.Select(drop=["ip"])]
    if find_spec("torch"):
        yield "Embeddings", ss.Embeddings(**LABELLED)
        alone.append(learners.EmbeddingNet())
        steps.append(learners.Embed())
    named = {type(learner).__name__: learner for learner in alone}
    named |= {f"{type(step).__name__} and ElasticNet": Chain(step, linear) for step in steps}
    for name, learner in named.items():
        yield f"OutOfFold, {name}", ss.OutOfFold(learners={"p": learner}, **LABELLED)
    logged = {"p": learners.LogTarget(trees)}
    yield "OutOfFold, LogTarget", ss.OutOfFold(learners=logged, **LABELLED | {"labelCol": "id"})


def time_stages(spark: SparkSession, work: Path, rows: int, only: list[str]) -> None:
    def fit_and_transform(stage: Any, path: str) -> None:
        at = F.timestamp_seconds(F.col("id") + 1_700_000_000)
        added = {"at": at, "converted_at": F.when(F.col("y") == 1, at), "text": F.concat_ws(" ", *IDS)}
        table = ss.assign_folds(spark.read.parquet(path).withColumns(added), key="id", k=2)
        scored = Pipeline(stages=[stage]).fit(table).transform(table)
        consume(scored.select("id", *(name for name in scored.columns if name not in table.columns)))

    paths = [click_log(work, size) for size in (1_000, rows)]
    print_header(["fit and transform, 2 folds", "1,000 rows, s", f"{rows:,} rows, s"])
    for name, stage in stages():
        if is_wanted(only, name):
            print_row(
                [name, *(f"{timed(partial(fit_and_transform, stage, path)).seconds:.1f}" for path in paths)]
            )


def commands(spark: SparkSession, work: Path, rows: int) -> dict[str, list[Any]]:
    """Each command's words, in an order that lets it read what those before it wrote."""
    folder = work / f"commands-{rows}"
    shutil.rmtree(folder, ignore_errors=True)
    path, run, scores, conf = (folder / name for name in ("rows", "run", "scores.csv", "refresh.yaml"))
    day = F.expr("date_add(DATE '2026-01-01', cast(id % 10 as int))")
    added = {
        "day": day,
        "x23": F.expr("x23 + 2 * y"),
    }  # or a thousand rows would give a model that refresh rejects
    spark.read.parquet(click_log(work, rows)).drop("y_7d").withColumns(added).write.parquet(str(path))
    daily = {"time": "day", "predictions": str(folder / "daily")}
    job = {"input": str(path), "label": "y", "id": "id", "preset": "fast", "columns": {"ignore": ["day"]}}
    conf.write_text(yaml.safe_dump(job | {"output": str(folder / "models"), "refresh": daily}))
    scoring = ["score", "--model", run, "--input", path, "--output"]
    return {
        "train": ["train", conf, "--output", run],
        "score": [*scoring, scores],
        "submit score": ["submit", "--master", "local[*]", *scoring, folder / "again.csv"],
        "blend": [
            "blend",
            scores,
            folder / "again.csv",
            "--method",
            "rank",
            "--output",
            folder / "blend.csv",
        ],
        "refresh, training": ["refresh", conf, "--date", "2026-01-09"],
        "refresh, scoring a tenth": ["refresh", conf, "--date", "2026-01-10"],
        "versions": ["versions", conf],
    }


def time_commands(spark: SparkSession, work: Path, rows: int, only: list[str]) -> None:
    small, large = (commands(spark, work, size) for size in (1_000, rows))
    print_header(["command, preset fast", "1,000 rows, s", f"{rows:,} rows, s"])
    for name in filter(partial(is_wanted, only), small):
        print_row(
            [name, *(f"{timed(partial(command, *words[name])).seconds:.1f}" for words in (small, large))]
        )


SHAPES: dict[str, tuple[int, Callable[[DataFrame], DataFrame]]] = {
    "plain": (24, lambda rows: rows),
    "1,000 columns": (995, lambda rows: rows),
    "100 classes": (
        24,
        lambda rows: rows.withColumn("y", F.expr("concat('c', pmod(floor(x0 * 8) + os, 100))")),
    ),
    "one key holds half the rows": (24, lambda rows: rows.withColumn("ip", F.expr("if(id % 2 = 0, 7, ip)"))),
    "2,000 tiny partitions": (24, lambda rows: rows.repartition(2000)),
}


def time_jobs(spark: SparkSession, work: Path, rows: int, only: list[str]) -> None:
    path, run, scores = (work / name for name in ("shape", "shape-run", "shape-scores"))
    print_header(
        [f"{rows:,} rows, preset fast", "train in Python, s", "score in Python, s", "train, s", "score, s"]
    )
    for name, (numbers, reshape) in SHAPES.items():
        if not is_wanted(only, name):
            continue
        reshape(spark.read.parquet(click_log(work, rows, numbers))).drop("y_7d").write.mode(
            "overwrite"
        ).parquet(str(path))
        shutil.rmtree(run, ignore_errors=True)
        table = spark.read.parquet(str(path))
        trained = timed(partial(ss.train, table, "y", id="id", preset="fast"))
        steps = [
            partial(consume, trained.value.score(table)),
            partial(
                command,
                "train",
                "--input",
                path,
                "--label",
                "y",
                "--id",
                "id",
                "--output",
                run,
                "--preset",
                "fast",
            ),
            partial(command, "score", "--model", run, "--input", path, "--output", scores),
        ]
        print_row([name, round(trained.seconds), *(round(timed(step).seconds) for step in steps)])


def main() -> None:
    runs = {"stages": time_stages, "commands": time_commands, "jobs": time_jobs}
    parser = arguments(__doc__)
    parser.add_argument("what", choices=list(runs))
    parser.add_argument("--rows", type=int, help="by default 100,000 for jobs, and otherwise a million")
    parser.add_argument(
        "--only", nargs="+", default=[], help="run just the lines that hold one of these words"
    )
    given = parser.parse_args()
    rows = given.rows or (100_000 if given.what == "jobs" else 1_000_000)
    runs[given.what](session(), given.work, rows, given.only)


if __name__ == "__main__":
    main()
