"""What a blend learns from rows: quantiles, weights and a calibration."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkstack.engine.columns import col, pick, require_columns
from sparkstack.engine.profile import LABEL, TAG, WEIGHT
from sparkstack.engine.stamps import FOLDS, fold_plan, slot_names, spent_folds
from sparkstack.engine.training import find_labels
from sparkstack.errors import InputError
from sparkstack.kernels.blend_weights import LEARNED
from sparkstack.kernels.blending import rank_knots
from sparkstack.kernels.calibration import scaling_that_helps
from sparkstack.kernels.threads import serial_blas
from sparkstack.learners.matrix import Task
from sparkstack.serving.blend import Blended
from sparkstack.serving.labels import Labels
from sparkstack.serving.scorer import Columns
from sparkstack.serving.values import as_numbers
from sparkstack.stacking.predictions import on_sample


def fit_blend(df: DataFrame, settings: Any, blend: Blended, has_label: bool) -> tuple[Blended, int]:
    """The fitted blend, and how many rows it learned from."""
    supervised = settings.method in LEARNED or settings.calibrate
    if not supervised and settings.method != "rank":
        return blend, 0
    rows, spent = _tagged_rows(df, settings, supervised)
    labels = _labels(rows, settings, blend) if supervised or has_label else None
    wanted = [*(settings.inputCols if supervised else blend.inputs), TAG]
    if supervised:
        require_columns(df, filter(None, [settings.weightCol]), "Blend")
        weight = col(settings.weightCol).cast("double") if settings.weightCol else F.lit(1.0)
        weight = F.nanvl(F.coalesce(weight, F.lit(-1.0)), F.lit(-1.0))  # to be refused, not dropped
        rows = rows.withColumns({LABEL: col(settings.labelCol), WEIGHT: weight}).where(F.col(WEIGHT) != 0)
        wanted += [LABEL, WEIGHT]
    sample = pick(rows.where(~F.col(TAG).isin(spent)) if spent else rows, wanted)
    fit = partial(_fit_on, blend, labels if supervised else None, settings.calibrate)
    fitted, count = on_sample(sample, len(settings.inputCols) * len(blend.classes or [0]), fit, "Blend")
    return fitted, count


def _tagged_rows(df: DataFrame, settings: Any, supervised: bool) -> tuple[DataFrame, list[int]]:
    """The rows outside the holdout, and the folds whose labels an input has seen."""
    name = settings.foldCol
    stamped = [field.name for field in df.schema if FOLDS in field.metadata]
    if not stamped and not (supervised and name in df.columns):
        return df.withColumn(TAG, F.lit(0)), []
    if name not in df.columns:
        raise InputError(f"The folds are in {stamped[0]!r}, not in {name!r}. Give Blend that foldCol.")
    spent = spent_folds(df, settings.inputCols, fold_plan(df, name))
    return df.withColumn(TAG, col(name)).where(F.col(TAG) >= 0), sorted(spent)


def _labels(rows: DataFrame, settings: Any, blend: Blended) -> Labels:
    require_columns(rows, [settings.labelCol], "Blend")
    if settings.labelCol in settings.inputCols:
        raise InputError(f"Blend has its label, {settings.labelCol!r}, in inputCols. Take it out.")
    task: Task | None = settings.task or ("multiclass" if blend.classes else None)
    labels = find_labels(rows, settings.labelCol, task, settings.positive, settings.classes)
    classes = labels.names if labels.task == "multiclass" else None
    named = any(slot_names(rows.schema[name].metadata) for name in settings.inputCols)
    if (classes != blend.classes) if named else len(classes or []) != len(blend.classes or []):
        found = f"the classes {blend.classes}" if blend.classes else "one number a row"
        raise InputError(
            f"The label {labels.column!r} makes a {labels.task} task with the classes {labels.names}, but "
            f"Blend's inputs have {found}. Check labelCol, or set task."
        )
    if labels.task == "regression" and settings.method == "rank":
        raise InputError(f"Ranks are not in the units of {labels.column!r}. Use 'mean', or name no label.")
    return labels


def _fit_on(blend: Blended, labels: Labels | None, calibrate: bool, sample: Columns) -> tuple[Blended, int]:
    values = {name: blend.numbers(sample[name], name) for name in blend.weights if name in sample}
    for name, column in values.items():
        _check_values(name, column, probabilities=bool(labels and labels.names) and blend.method != "rank")
    if blend.method == "rank":
        knots = {name: list(map(rank_knots, np.atleast_2d(column.T))) for name, column in values.items()}
        blend = replace(blend, knots=knots)
    if labels is None:
        return blend, len(sample[TAG])
    truth, row_weights = labels.encode(sample[LABEL]), as_numbers(sample[WEIGHT])
    if not np.all(np.isfinite(row_weights) & (row_weights > 0)):
        raise InputError(
            "Blend's weightCol is null, negative or infinite in labelled rows. Give weights of 0 or more."
        )
    known = ~np.isnan(truth)
    values = {name: column[known] for name, column in values.items()}
    truth, row_weights, tags = truth[known], row_weights[known], sample[TAG].to_numpy()[known]
    with serial_blas():
        if blend.method in LEARNED:
            weights = LEARNED[blend.method](labels.task, list(values.values()), truth, row_weights)
            blend = replace(blend, weights=dict(zip(values, weights.tolist(), strict=True)))
        if calibrate and labels.task != "regression":
            scaling = scaling_that_helps(labels.task, blend.blend(values), truth, row_weights, tags)
            blend = replace(blend, scaling=scaling)
    return blend, len(truth)


def _check_values(name: str, column: np.ndarray, probabilities: bool) -> None:
    if not np.isfinite(column).all():
        raise InputError(f"Column {name!r} holds NaN or infinity. Make those rows null.")
    if probabilities and (column.min() < -1e-6 or column.max() > 1 + 1e-6):
        raise InputError(
            f"Column {name!r} runs from {column.min():g} to {column.max():g}, so it is no probability. "
            "Blend probabilities, or set task='regression'."
        )
