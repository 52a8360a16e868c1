"""What each kind of feature is worth on a public table, scored on its test file. Penalties are chosen on `train`."""

from __future__ import annotations

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from pyspark.ml import Pipeline
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from sklearn.metrics import log_loss, mean_squared_error, roc_auc_score

from benchmarks.harness import arguments, print_header, print_row, session
from sparkstack import CooccurrenceTopics, HashedFeatures, OutOfFold, TextFeatures, assign_folds
from sparkstack.job.tables import read_table
from sparkstack.learners import (
    Chain,
    Counts,
    ElasticNet,
    Embed,
    Leaves,
    LightGBM,
    Select,
    TargetRates,
    XGBoost,
)


def compare(
    train: DataFrame, test: DataFrame, stages: list[Any], metric: Callable, **settings: Any
) -> dict[str, float]:
    """Each learner is fitted once, on all of `train`."""
    features = Pipeline(stages=stages).fit(train)
    rows = features.transform(assign_folds(train, key="id", k=2)).localCheckpoint()
    model = OutOfFold(fitFolds=[0, 1], **settings).fit(rows)
    scored = (
        model.transform(features.transform(test))
        .select(settings["labelCol"], *settings["learners"])
        .toPandas()
    )
    return {name: float(metric(scored[settings["labelCol"]], scored[name])) for name in settings["learners"]}


def criteo(train: DataFrame, test: DataFrame) -> dict[str, float]:
    """Log loss of a logistic regression on the logarithms of the counts, and on one view of the categories."""
    counts, categories = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]
    train, test = (
        rows.withColumns({name: F.signum(name) * F.log1p(F.abs(name)) for name in counts})
        for rows in (train, test)
    )
    methods = ("lda", "nmf", "lsa")
    stages = [
        CooccurrenceTopics(inputCols=categories, partners=3, k=3, method=method, outputCol=method)
        for method in methods
    ]
    stages.append(HashedFeatures(inputCols=categories, numFeatures=128))
    views = {"counts alone": [], "128 hashed slots": ["hashed"], "one-hot": categories}
    views |= {f"234 {method.upper()} slots": [method] for method in methods}
    learners = {name: Chain(Select([*counts, *view]), ElasticNet()) for name, view in views.items()}
    raw, trees = (
        Select([*counts, *categories]),
        XGBoost(n_estimators=200, max_depth=4, learning_rate=0.05, colsample_bytree=0.4, max_categories=32),
    )
    learners |= {
        "the booster alone": Chain(raw, trees),
        "one-hot and leaves": Chain(raw, Leaves(trees, keep=True), ElasticNet()),
    }
    if find_spec("torch"):
        learners["embeddings"] = Chain(raw, Embed(columns=categories), ElasticNet())
    return compare(
        train,
        test,
        stages,
        log_loss,
        learners=learners,
        inputCols=[*counts, *categories, "hashed", *methods],
        labelCol="click",
    )


def reviews(train: DataFrame, test: DataFrame) -> dict[str, float]:
    """Mean squared error of the rating, from a bag of words of 500,000 slots."""
    trees = LightGBM(n_estimators=500, learning_rate=0.05, colsample_bytree=0.3)
    learners = {
        "ridge on words": ElasticNet(),
        "LightGBM, 500 trees": trees,
        "ridge on tree outputs": Chain(Leaves(trees, output="value"), ElasticNet()),
    }
    words = TextFeatures(inputCol="Review Text", outputCol="words", numFeatures=500_000, weighting="unit")
    return compare(
        train,
        test,
        [words],
        mean_squared_error,
        learners=learners,
        inputCols=["words"],
        labelCol="Rating",
        task="regression",
    )


def amazon(train: DataFrame, test: DataFrame) -> dict[str, float]:
    """AUC of one booster on more and more features of nine ids."""
    ids = [name for name in train.columns if name not in ("id", "ACTION")]
    trees, rates = (
        LightGBM(n_estimators=500, learning_rate=0.02, colsample_bytree=0.3),
        TargetRates(crosses=2, smoothing=3),
    )
    learners = {
        "native categories": Chain(Select(ids), trees),
        "target rates of pair crosses": Chain(Select(ids), rates, trees),
        "plus counts": Chain(Select(ids), Counts(crosses=2), rates, trees),
        "plus counts and topics": Chain(Counts(crosses=2), rates, trees),
    }
    topics = CooccurrenceTopics(inputCols=ids, partners=3, k=3)
    return compare(
        train,
        test,
        [topics],
        roc_auc_score,
        learners=learners,
        inputCols=[*ids, "topics"],
        categoricalCols=ids,
        labelCol="ACTION",
    )


def main() -> None:
    tables = {one.__name__: one for one in (criteo, reviews, amazon)}
    parser = arguments(__doc__, data=True)
    parser.add_argument("tables", nargs="+", choices=list(tables))
    given, spark = parser.parse_args(), session()
    print_header(["table", "features", "test"])
    for table in given.tables:
        train, test = (
            read_table(spark, str(given.data / table / f"{part}.csv.gz")).localCheckpoint()
            for part in ("train", "test")
        )
        for name, value in tables[table](train, test).items():
            print_row([table, name, value])


if __name__ == "__main__":
    main()
