"""Ten million rows by 30 columns, out of fold, with `strategy="auto"` and Spark's cap on each Python worker.

The cap, spark.executor.pyspark.memory, limits a worker's addresses, of which the libraries take most unused.
"""

from __future__ import annotations

import resource

from benchmarks import harness
from benchmarks.click_log import CATEGORIES, click_log, number_names
from benchmarks.cluster_tools import application, worker_peak
from sparkstack import OutOfFold, assign_folds
from sparkstack.learners import ElasticNet, XGBoost

NUMBERS = 25


def main() -> None:
    parser = harness.arguments(__doc__, rows=10_000_000)
    parser.add_argument("--cap", default="1200m", help="for each of two Python workers")
    parser.add_argument("--trees", type=int, default=20)
    parser.add_argument("--folds", type=int, default=3)
    options = parser.parse_args()
    path, inputs = (
        click_log(options.work, options.rows, NUMBERS, gaps=0.1),
        [*CATEGORIES, *number_names(NUMBERS)],
    )
    stage = OutOfFold(
        learners={
            "xgb": XGBoost(n_estimators=options.trees),
            "linear": ElasticNet(1e-3, scale_indicators=False),
        },
        inputCols=inputs,
        categoricalCols=list(CATEGORIES),
        labelCol="y",
    )
    properties = {
        "spark.master": "local[2]",
        "spark.driver.memory": "1g",
        "spark.executor.pyspark.memory": options.cap,
    }
    with application(properties) as spark, worker_peak() as peaks:
        fitted = harness.timed(
            lambda: stage.fit(assign_folds(spark.read.parquet(path), key="id", k=options.folds))
        )
    print(f"{fitted.value.summary['route']} route: {fitted.value.summary['reason']}\n")
    harness.print_header(
        [
            "rows",
            "float32 matrix, MB",
            "cap",
            "worker's peak, MB",
            "its addresses, MB",
            "driver's peak, MB",
            "seconds",
        ]
    )
    matrix, driver = options.rows * len(inputs) * 4, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    harness.print_row(
        [
            options.rows,
            matrix >> 20,
            options.cap,
            peaks["VmHWM"] >> 20,
            peaks["VmPeak"] >> 20,
            driver >> 10,
            fitted.seconds,
        ]
    )


if __name__ == "__main__":
    main()
