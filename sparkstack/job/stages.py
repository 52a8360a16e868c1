"""A resolved config as fold tags, feature stages and levels."""

from __future__ import annotations

from typing import Any, NamedTuple

from pyspark.ml import Estimator, Transformer
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

import sparkstack
from sparkstack.engine.checkpoints import Lineage
from sparkstack.engine.columns import key_hash, pick, type_names
from sparkstack.engine.folds import assign_folds
from sparkstack.engine.session import TIME_ZONE
from sparkstack.engine.stage import Stage, StageEstimator, stage_from_json
from sparkstack.errors import InputError
from sparkstack.job.config import JobConfig, Level
from sparkstack.job.inputs import JobInputsModel
from sparkstack.job.plan import Plan
from sparkstack.job.recipe import model_inputs
from sparkstack.serving.job_model import JobInputs
from sparkstack.serving.values import DAY
from sparkstack.stacking.out_of_fold import OutOfFold

FOLD = "_sparkstack_fold"
KEY = "_sparkstack_key"


class Features(NamedTuple):
    models: list[Transformer]
    rows: DataFrame
    inputs: list[str]  # the table's own and the features


def tagged(plan: Plan, held_out: bool) -> DataFrame:
    """The table with fold tags. Without an id, rows are keyed by their inputs, so duplicates share a fold."""
    config, table = plan.config, plan.table
    folds, key = config.folds, config.id or KEY
    if config.id is None:
        used = [one.column for one in plan.treatments if one.sections != ["ignore"]]
        table = table.withColumn(KEY, key_hash(table, sorted(used or config.columns.ignore)))
    schemes: dict[str, dict[str, Any]] = {
        "key": {"key": key},
        "stratified": {"key": key, "stratify": config.label},
        "group": {"group": folds.column},
        "time": {"time": folds.column, "gap": (folds.gap_days or 0) * DAY},
        "column": {"column": folds.column},
    }
    scheme = schemes[str(folds.scheme)]
    holdout = folds.holdout * held_out
    selection = max(holdout, 0.1) * (held_out and needs_selection_rows(config))
    return assign_folds(
        table, k=folds.k or 5, seed=folds.seed, holdout=holdout, selection=selection, outputCol=FOLD, **scheme
    )


def ships_top_level(config: JobConfig) -> bool:
    return config.ship == "stack" or bool(config.levels and config.levels[-1].blend)


def sees_raw_inputs(level: Level) -> bool:
    return level.passthrough or bool(level.inputs and level.learners)


def needs_selection_rows(config: JobConfig) -> bool:
    """Out-of-fold scores flatter a level that sees raw inputs, so it is judged on rows that no level trained on."""
    levels = config.levels or []
    candidates = sum(config.label in (level.labels or []) for level in levels)
    return candidates > 1 and not ships_top_level(config) and any(map(sees_raw_inputs, levels[1:]))


def feature_stages(config: JobConfig) -> list[Stage]:
    """Stages that read the label take the job's, with its folds and weights, unless they name their own."""
    stages = [stage_from_json(spec) for spec in config.features]
    for stage in stages:
        if isinstance(stage, OutOfFold | sparkstack.Stack | sparkstack.Blend | sparkstack.ConversionLabels):
            raise InputError(
                f"{type(stage).__name__} is not a feature stage. Use the config's `levels` or `labels`."
            )
        if stage.hasParam("labelCol"):
            shared = _training_params(
                config, stage.getOrDefault("labelCol") if stage.isSet("labelCol") else config.label
            )
            stage.setParams(**{name: value for name, value in shared.items() if not stage.isSet(name)})
        if stage.hasParam("categoricalCols") and not stage.isSet("categoricalCols"):
            stage.setParams(
                categoricalCols=[
                    name for name in stage.settings.inputCols if name in config.columns.categories
                ]
            )
        stage.settings  # noqa: B018  # raises if a param is missing
    return stages


def fit_features(plan: Plan, rows: DataFrame, lineage: Lineage) -> Features:
    """Stages are fitted on the tagged rows alone, so the holdout is as new to them as later rows will be."""
    config, roles = plan.config, plan.config.columns
    types = {field.name: field.dataType for field in plan.table.schema}
    as_numbers = [
        name for name in roles.numbers if name in roles.categories or isinstance(types[name], T.StringType)
    ]
    first = JobInputs(config.id, {}, as_numbers, roles.dates, str(rows.sparkSession.conf.get(TIME_ZONE)))
    models: list[Any] = [JobInputsModel.of(first)]
    rows = models[0].transform(rows)
    before = set(rows.columns)
    for stage in feature_stages(config):
        models.append(stage.fit(rows.where(F.col(FOLD) >= 0)) if isinstance(stage, Estimator) else stage)
        rows = models[-1].transform(rows)
    read = {config.id, *(name for model in models for name in _columns_read(model))}
    read |= {one.column for one in plan.treatments if one.sections != ["ignore"]}
    first.types = type_names(plan.table, filter(read.__contains__, types))
    made = [name for name in rows.columns if name not in before]
    unused = set(roles.ignore) - {
        config.folds.column,
        *(name for level in config.levels or [] for name in level.inputs or []),
    }
    rows = pick(rows, (name for name in rows.columns if name not in unused))
    rows = lineage.cut(rows) if made or first.outputs else rows
    return Features(models, rows, [*model_inputs(roles, as_numbers), *made])


def _columns_read(model: Any) -> list[str]:
    return model.scorer.inputs if model.scorer else []


def level_stages(config: JobConfig, inputs: list[str]) -> list[list[StageEstimator]]:
    return [
        [
            sparkstack.Blend(
                method=level.blend,
                outputCol=f"{level.blend}_{height + 1}",
                **_label_params(config, config.label),
            )
        ]
        if level.blend
        else [
            _out_of_fold(config, level, label, _level_inputs(level, height, inputs))
            for label in level.labels or []
        ]
        for height, level in enumerate(config.levels or [])
    ]


def _level_inputs(level: Level, height: int, inputs: list[str]) -> list[str]:
    if level.inputs is not None:
        return level.inputs
    return inputs if height == 0 or level.passthrough else []


def _out_of_fold(config: JobConfig, level: Level, label: str, inputs: list[str]) -> OutOfFold:
    if leaked := [
        name for name in inputs if any(name in (each.labels or []) for each in config.levels or [])
    ]:
        raise InputError(
            f"{leaked[0]!r} is a label of the stack, so it cannot be an input. Take it out of `inputs`."
        )
    suffix = f"_{label}" if len(level.labels or []) > 1 else ""
    return OutOfFold(
        learners={name + suffix: spec for name, spec in level.learners.items()},
        inputCols=inputs,
        categoricalCols=[name for name in inputs if name in config.columns.categories],
        refit=level.refit,
        negativeRate=level.negative_rate,
        fitFolds=level.fit_folds,
        **_training_params(config, label),
    )


def _label_params(config: JobConfig, label: str | None) -> dict[str, Any]:
    own = label == config.label
    return {
        "labelCol": label,
        "task": config.task if own else None,
        "positive": config.positive if own else None,
        "classes": config.classes if own else None,
        "weightCol": config.weight,
        "foldCol": FOLD,
    }


def _training_params(config: JobConfig, label: str | None) -> dict[str, Any]:
    return _label_params(config, label) | {"strategy": config.strategy, "maxRows": config.max_rows}


def greedy_blend(config: JobConfig, columns: list[str], output: str) -> StageEstimator:
    params = _label_params(config, config.label)
    return sparkstack.Blend(
        inputCols=columns, method="greedy", calibrate=config.calibrate, outputCol=output, **params
    )
