"""The reference recipe on hotel bookings: does learning "cancelled at all" help with "within 7 days"?

Each level-2 learner is run alone, and above level 1 fitted on the same target, on the other, and on both.
Prints the out-of-fold AUC and the AUC on the held-out test file.
"""

from __future__ import annotations

from pathlib import Path

import pandas as pd
import yaml
from pyspark.sql import functions as F
from sklearn.metrics import roc_auc_score

from benchmarks.harness import arguments, print_header, print_row, session
from sparkstack import ConversionLabels, OutOfFold, assign_folds
from sparkstack.job.tables import read_table
from sparkstack.learners import Chain, Select, from_json

EASY, HARD = "cancelled", "cancelled_7d"
IDS = ["agent", "company"]
SEEN = {"alone": [], "same target": [HARD], "other target": [EASY], "both": [HARD, EASY]}


def main() -> None:
    folder, spark = arguments(__doc__, data=True).parse_args().data / "hotel", session()
    lower, upper = (
        level["learners"] for level in yaml.safe_load(Path("conf/reference.yaml").read_text())["levels"]
    )
    labels = ConversionLabels(
        startCol="booked_at", convertedCol="cancelled_at", horizons=[7], asOf="2018-01-01", prefix=EASY
    )
    train, test = (
        labels.transform(read_table(spark, str(folder / f"{part}.csv.gz"))) for part in ("train", "test")
    )
    rows = (
        assign_folds(train, key="id", stratify=HARD)
        .unionByName(test.withColumn("fold", F.lit(None)))
        .repartition(2)
        .localCheckpoint()
    )
    inputs = [name for name in train.columns if name not in ("id", "booked_at", *labels.label_names())]

    made = {label: [f"{name}_{label}" for name in lower] for label in (EASY, HARD)}
    for label, names in made.items():
        stage = OutOfFold(
            learners=dict(zip(names, lower.values(), strict=True)),
            inputCols=inputs,
            categoricalCols=IDS,
            labelCol=label,
        )
        rows = stage.fit(rows).transform(rows).localCheckpoint()
    learners = {
        f"{name}, {view}": Chain(
            Select([*inputs, *(column for label in seen for column in made[label])]), from_json(spec)
        )
        for name, spec in upper.items()
        for view, seen in SEEN.items()
    }
    stage = OutOfFold(
        learners=learners, inputCols=[*inputs, *made[EASY], *made[HARD]], categoricalCols=IDS, labelCol=HARD
    )
    scored = stage.fit(rows).transform(rows).select("fold", HARD, *learners).toPandas()

    print_header(["out-of-fold / test AUC", *SEEN])
    parts = scored[scored["fold"].notna()], scored[scored["fold"].isna()]
    for name in upper:
        print_row([name, *(" / ".join(_auc(part, f"{name}, {view}") for part in parts) for view in SEEN)])


def _auc(rows: pd.DataFrame, column: str) -> str:
    return f"{roc_auc_score(rows[HARD], rows[column]):.3f}"


if __name__ == "__main__":
    main()
