"""Blends of five models' probabilities, against a plain Spark projection and one sort of the same rows."""

from __future__ import annotations

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from benchmarks.harness import arguments, consume, print_header, print_row, session, timed
from sparkstack import Blend, assign_folds

MODELS = [f"model{number}" for number in range(5)]


def best_seconds(df: DataFrame) -> tuple[float, float]:
    """Of three runs, since the first also compiles."""
    runs = [timed(lambda: consume(df)) for _ in range(3)]
    return min(run.seconds for run in runs), min(run.cpu_seconds for run in runs)


def main() -> None:
    options = arguments(__doc__, rows=2_000_000).parse_args()
    spark, path = session(), str(options.work / "blend-inputs")
    odds = {name: F.col("odds") + F.randn(seed) for seed, name in enumerate(MODELS, 100)}
    made = spark.range(options.rows).withColumn("odds", F.randn(1))
    made = made.withColumns({name: 1 / (1 + F.exp(-value)) for name, value in odds.items()})
    made = made.withColumn("y", (F.rand(2) < 1 / (1 + F.exp(-F.col("odds")))).cast("int")).drop("odds")
    assign_folds(made, key="id").write.mode("overwrite").parquet(path)
    rows = spark.read.parquet(path)

    print_header(["work", "fit, s", "transform, s", "transform, CPU s"])
    print_row(
        ["projection", "", *best_seconds(rows.withColumn("blend", F.expr(f"({' + '.join(MODELS)}) / 5")))]
    )
    print_row(["one sort", "", *best_seconds(rows.orderBy(MODELS[0]))])
    for method in ("mean", "geomean", "vote", "rank", "greedy", "nnls"):
        fit = timed(lambda method=method: Blend(inputCols=MODELS, method=method, labelCol="y").fit(rows))
        print_row([method, fit.seconds, *best_seconds(fit.value.transform(rows))])


if __name__ == "__main__":
    main()
