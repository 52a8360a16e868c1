"""The learners that a bare table gets, chosen from a few facts about it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from sparkstack.learners import Chain, Counts, Learner, LightGBM, TargetRates, XGBoost
from sparkstack.learners.matrix import Task

Preset = Literal["fast", "balanced", "best"]


class TableFacts(NamedTuple):
    """What is known of the training rows before any fit."""

    rows: int
    task: Task
    classes: int  # 0 for regression
    rarest: int  # rows of the rarest class; 0 for regression
    numbers: Sequence[str]
    categories: Mapping[str, int]  # each column's count of distinct values
    texts: Sequence[str] = ()  # sparse bag-of-words columns
    topics: str | None = None  # the name of a column of co-occurrence topics, if the job can make one


class Portfolio(NamedTuple):
    learners: dict[str, Learner]
    left_out: dict[str, str]  # why each other candidate does not run
    folds: int
    refit: bool  # whether new rows are scored by one fit on all rows, or by the mean of the fold models
    topics: bool  # whether the learners expect the column `TableFacts.topics` among their inputs


def portfolio(facts: TableFacts, preset: Preset = "balanced") -> Portfolio:
    """The learners to run out of fold on a table with these facts."""
    steps = [Counts(crosses=2), TargetRates(crosses=2)] if facts.categories else []
    stopping = {"n_estimators": 1000, "learning_rate": 0.05, "early_stopping_rounds": 30}
    learners: dict[str, Learner] = {
        "lightgbm": Chain(*steps, LightGBM(**stopping, num_leaves=16, colsample_bytree=0.4)),
        "xgboost": Chain(*steps, XGBoost(**stopping, max_depth=4, colsample_bytree=0.4)),
    }
    return Portfolio(learners, {}, folds=5, refit=False, topics=False)
