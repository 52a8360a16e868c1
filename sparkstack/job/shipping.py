"""Choosing what to ship: the greedy blend, unless a higher level is clearly better."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkstack.engine.columns import pick
from sparkstack.engine.exchange import on_all_rows, sample_rows
from sparkstack.engine.stage import StageModel
from sparkstack.job.plan import Plan
from sparkstack.job.stages import FOLD, greedy_blend, needs_selection_rows, ships_top_level
from sparkstack.kernels.losses import mean_and_error, row_losses
from sparkstack.serving.fold_plan import SELECTION
from sparkstack.serving.labels import Labels
from sparkstack.serving.scorer import Columns
from sparkstack.serving.values import as_numbers
from sparkstack.stacking.out_of_fold import OutOfFoldModel

_MOST_ROWS = 2_000_000
_MOST_CELLS = 50_000_000


class Candidate(NamedTuple):
    """A level's answer for the job's label."""

    height: int
    column: str
    blend: Any  # the greedy blend that makes the column, if the level's own output is not enough

    @property
    def description(self) -> str:
        return f"{'the greedy blend of ' if self.blend else ''}level {self.height + 1}"


class Choice(NamedTuple):
    shipped: Candidate
    reason: str
    candidates: list[Candidate]
    rows: DataFrame  # with every candidate's column


def choose(plan: Plan, levels: list[list[StageModel]], rows: DataFrame) -> Choice:
    config, candidates = plan.config, []
    for height, level in enumerate(levels):
        if (model := level[-1]).settings.labelCol != config.label:
            continue
        columns = [output.name for output in model.scorer.outputs]
        if isinstance(model, OutOfFoldModel) and (len(columns) > 1 or config.calibrate):
            blend = greedy_blend(config, columns, f"blend_{height + 1}").fit(rows)
            candidates.append(Candidate(height, blend.settings.outputCol, blend))
        else:
            candidates.append(Candidate(height, columns[0], None))
    for candidate in candidates:
        rows = candidate.blend.transform(rows) if candidate.blend else rows
    if len(candidates) == 1:
        return Choice(candidates[0], "It is the only level that predicts the label.", candidates, rows)
    if ships_top_level(config):
        return Choice(candidates[-1], "The config asks for the full stack.", candidates, rows)
    return Choice(*_contest(plan, candidates, rows), candidates, rows)


def _contest(plan: Plan, candidates: list[Candidate], rows: DataFrame) -> tuple[Candidate, str]:
    assert plan.labels is not None
    apart = needs_selection_rows(plan.config)
    columns = [candidate.column for candidate in candidates]
    judged = bounded(plan, rows.where(F.col(FOLD) == SELECTION if apart else F.col(FOLD) >= 0), columns)
    gains = on_all_rows(judged, partial(_gains, names=columns, labels=plan.labels, weight=plan.config.weight))
    if not gains:
        return candidates[0], "Too few labelled rows were left to judge a higher level on."
    best, verdicts = 0, []
    for challenger in range(1, len(candidates)):
        gain, error = gains[best][challenger]
        won = gain > error
        verdicts.append(
            f"Level {candidates[challenger].height + 1} {'beat' if won else 'did not beat'} level "
            f"{candidates[best].height + 1} by one standard error on {'selection' if apart else 'out-of-fold'} rows "
            f"(it changed the loss by {-gain:+.2%}, with a paired standard error of {error:.2%})."
        )
        best = challenger if won else best
    return candidates[best], " ".join(verdicts)


def bounded(plan: Plan, rows: DataFrame, predictions: list[str]) -> DataFrame:
    """The tags, label, weight and predictions of as many rows as one task can judge."""
    config = plan.config
    narrow = pick(rows, [FOLD, *filter(None, [config.label, config.weight]), *predictions])
    width = len(plan.labels.names) if plan.labels and plan.labels.task == "multiclass" else 1
    share = min(_MOST_ROWS, _MOST_CELLS / (width * len(predictions))) / plan.rows
    return narrow if share >= 1 else sample_rows(narrow, share)


def _gains(
    columns: Columns, names: list[str], labels: Labels, weight: str | None
) -> list[list[tuple[float, float]]]:
    """For each pair, by what share the second's loss is lower, and its standard error, on rows that all can score."""
    truth = labels.encode(columns[labels.column])
    weights = as_numbers(columns[weight]) if weight else np.ones(len(truth))
    common = np.all(
        [~np.isnan(truth), weights > 0, *(np.asarray(columns[name].is_valid()) for name in names)], axis=0
    )
    if common.sum() < 2:
        return []
    losses = [
        row_losses(labels.task, truth[common], labels.from_arrow(columns[name], name)[common])
        for name in names
    ]
    scales = [np.average(loss, weights=weights[common]) or 1.0 for loss in losses]
    return [
        [mean_and_error((first - second) / scale, weights[common]) for second in losses]
        for first, scale in zip(losses, scales, strict=True)
    ]
