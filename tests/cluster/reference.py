"""One fit that must come out the same wherever it runs: `python -m tests.cluster.reference OUTPUT [URL]`."""

import sys
import tempfile

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession

from benchmarks.click_log import CATEGORIES, generate, number_names
from sparkstack import OutOfFold, OutOfFoldModel, assign_folds
from sparkstack.engine.session import start_spark
from sparkstack.learners import Chain, ElasticNet, LightGBM, TargetRates, XGBoost

LEARNERS = {
    "xgb": XGBoost(n_estimators=20, max_depth=3, subsample=0.8),
    "rates": Chain(TargetRates(), LightGBM(n_estimators=20, num_leaves=8)),
    "linear": ElasticNet(alpha=1e-3, scale_indicators=False),
}
ONE_MACHINE = {
    "spark.master": "local[2]",
    "spark.driver.memory": "1g",
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.execution.arrow.pyspark.enabled": "true",
}


def training_rows(spark, partitions=2):
    frame = generate(np.arange(12_000), 4, 0.1, np.random.default_rng(0)).to_pandas()
    return assign_folds(spark.createDataFrame(frame).repartition(partitions), key="id", k=3)


def stage(learners=LEARNERS, **settings):
    inputs = {"inputCols": [*CATEGORIES, *number_names(4)], "categoricalCols": ["app", "os"]}
    return OutOfFold(learners=learners, labelCol="y", **inputs, **settings)


def predictions(model, rows):
    scored = model.transform(rows).select("id", "y", *model.settings.learners).toPandas()
    scored.attrs.clear()  # Spark Connect leaves metrics there, which Parquet cannot hold
    return scored.set_index("id").sort_index()


def assert_same(found, expected):
    """Trees to the bit. A linear model's sums follow the NumPy build."""
    pd.testing.assert_frame_equal(
        found.drop(columns="linear"), expected.drop(columns="linear"), check_exact=True
    )
    np.testing.assert_allclose(found["linear"], expected["linear"], atol=1e-5)


if __name__ == "__main__":
    output, *url = sys.argv[1:]
    spark = SparkSession.builder.remote(url[0]).getOrCreate() if url else start_spark(ONE_MACHINE, brief=True)
    rows = training_rows(spark, partitions=3)
    with tempfile.TemporaryDirectory() as folder:
        stage().fit(rows).save(f"{folder}/model")
        predictions(OutOfFoldModel.load(f"{folder}/model"), rows).to_parquet(output)
