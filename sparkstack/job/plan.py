"""From a config and a table to a resolved config, in which nothing is left to work out. Nothing is fitted."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

import sparkstack
from sparkstack.engine.columns import arrow_types, col, content_hash, pick, require_columns, uniform
from sparkstack.engine.exchange import on_all_rows
from sparkstack.engine.training import find_labels
from sparkstack.errors import InputError
from sparkstack.job.config import Folds, JobConfig, Level, Roles
from sparkstack.job.recipe import with_recipe, with_text_features
from sparkstack.job.roles import Treatment, as_config, treat
from sparkstack.job.survey import survey
from sparkstack.job.tables.spec import MAX_COLUMNS
from sparkstack.serving.labels import Labels

_SURVEY_ROWS = 100_000
_SURVEY_CELLS = 10_000_000
_RARE_ROWS = 2_000
_FEWEST_AMOUNTS = 100


class Plan(NamedTuple):
    config: JobConfig  # resolved
    table: DataFrame  # with the labels that the config makes
    rows: int
    labels: Labels | None
    treatments: list[Treatment]
    left_out: dict[str, str]  # the recipe's models that do not run, and why


def make_plan(table: DataFrame, config: JobConfig) -> Plan:
    table, made_labels = _with_labels(table, config)
    levels = config.levels and _with_level_labels(config, made_labels)
    reserved = _reserved_columns(config, levels or [], made_labels)
    _check_names(table, config, reserved)
    rows = _count_rows(table, config)
    labels = (
        find_labels(table, config.label, config.task, config.positive, config.classes)
        if config.label
        else None
    )
    class_rows = _class_rows(table, labels)
    names = [name for name in table.columns if name not in reserved]
    facts = _survey(table, names, labels, rows, class_rows)
    types = arrow_types(table, names)
    treatments = [treat(name, types[name], facts[name], config.columns, rows) for name in names]
    resolved = config.model_copy(
        update={"columns": as_config(treatments), "task": labels and labels.task, "levels": levels}
    )
    resolved.classes = _classes(labels)
    if resolved.columns.ignore == names and not config.features:
        found = (
            "; ".join(f"{one.column!r}: {one.reason}" for one in treatments[:5])
            or "there are no other columns"
        )
        raise InputError(
            f"No column is left to learn from ({found}). Add inputs, or give a column a role yourself."
        )
    resolved = with_text_features(resolved, treatments)
    left_out: dict[str, str] = {}
    if labels and config.levels is None:
        resolved, left_out = with_recipe(
            resolved, treatments, labels, rows, list(class_rows.values()), _is_amount(table, labels)
        )
        resolved.levels = _with_level_labels(resolved, made_labels)
    resolved.folds = _resolved_folds(resolved, labels)
    resolved.calibrate = bool(resolved.calibrate)
    resolved.final_fit = resolved.folds.scheme == "time" if resolved.final_fit is None else resolved.final_fit
    return Plan(resolved, table, rows, labels, treatments, left_out)


def _with_labels(table: DataFrame, config: JobConfig) -> tuple[DataFrame, list[str]]:
    if config.labels is None:
        return table, []
    labelled = sparkstack.ConversionLabels(**config.labels).transform(table)
    return labelled, [name for name in labelled.columns if name not in table.columns]


def _with_level_labels(config: JobConfig, made_labels: list[str]) -> list[Level]:
    """The job's own label comes last in each level. Of the made labels, the first is "ever"."""
    levels = []
    for height, level in enumerate(config.levels or []):
        is_base = height == 0 and len(config.levels or []) > 1 and config.task != "regression"
        easier = made_labels[:1] if is_base else []
        named = dict.fromkeys(level.labels or [*easier, str(config.label)])
        levels.append(
            level.model_copy(update={"labels": sorted(named, key=lambda name: name == config.label)})
        )
    return levels


def _reserved_columns(config: JobConfig, levels: list[Level], made_labels: list[str]) -> dict[str, str]:
    """Columns that are never inputs, with the config key that names each."""
    reserved = dict.fromkeys(made_labels, "labels") | {
        name: "levels" for level in levels for name in level.labels or []
    }
    own_folds = config.folds.column if config.folds.scheme == "column" else None
    for key, name in (
        ("folds.column", own_folds),
        ("weight", config.weight),
        ("id", config.id),
        ("label", config.label),
    ):
        if name is not None:
            if reserved.get(name) in ("folds.column", "weight", "id"):
                raise InputError(
                    f"Column {name!r} is named as both `{reserved[name]}` and `{key}`. Name it once."
                )
            reserved[name] = key
    return reserved


def _check_names(table: DataFrame, config: JobConfig, reserved: dict[str, str]) -> None:
    if len(table.columns) > MAX_COLUMNS:
        raise InputError(
            f"The table has {len(table.columns)} columns; the limit is {MAX_COLUMNS}. Pack some into arrays."
        )
    require_columns(table, table.columns, "The job")
    for name, key in reserved.items():
        require_columns(table, [name], f"`{key}`")
    require_columns(table, filter(None, [config.folds.column]), "`folds.column`")
    for section in Roles.model_fields:
        names = getattr(config.columns, section)
        require_columns(table, names, f"`columns.{section}`")
        if section != "ignore" and (taken := [name for name in names if name in reserved]):
            raise InputError(
                f"Column {taken[0]!r} is named by `{reserved[taken[0]]}`. Take it out of `columns.{section}`."
            )


def _count_rows(table: DataFrame, config: JobConfig) -> int:
    rows = table.count()
    if not rows:
        raise InputError(f"{config.input or 'The input'} has no rows. Check the path and any filter.")
    if config.id:
        counts = table.groupBy(col(config.id).alias("id")).agg(F.count("*").alias("rows"))
        if wrong := counts.where("rows > 1 or id is null").orderBy("id").limit(3).collect():
            examples = ", ".join(f"{row[0]!r} in {row[1]} rows" for row in wrong).replace(
                "None in", "null in"
            )
            raise InputError(
                f"The id {config.id!r} has duplicate or null values: {examples}. Remove the duplicates, name "
                "another id, or leave the id out and use this column as the folds' group."
            )
    return rows


def _classes(labels: Labels | None) -> list[str] | None:
    """Listed for the stages, since a rare class may fall wholly among the held-out rows."""
    if labels is None or labels.task != "multiclass":
        return None
    spellings = {name.lower(): name for name in labels.names}
    if twin := next((name for name in labels.names if spellings[name.lower()] != name), None):
        raise InputError(
            f"The label {labels.column!r} has the classes {twin!r} and {spellings[twin.lower()]!r}, which Spark "
            "cannot tell apart in column names. Spell them alike, or rename one."
        )
    return labels.names


def _class_rows(table: DataFrame, labels: Labels | None) -> dict[Any, int]:
    if labels is None or labels.classes is None:
        return {}
    return dict(table.select(col(labels.column).alias("value")).dropna().groupBy("value").count().collect())


def _is_amount(table: DataFrame, labels: Labels) -> bool:
    """Never negative, and above 0 often enough for every fold to see it."""
    if labels.task != "regression":
        return False
    value = F.nanvl(col(labels.column).cast("double"), F.lit(0.0))
    [(lowest, positive)] = table.agg(F.min(value), F.count_if(value > 0)).collect()
    return lowest >= 0 and positive >= _FEWEST_AMOUNTS


def _survey(
    table: DataFrame, names: list[str], labels: Labels | None, rows: int, class_rows: dict[Any, int]
) -> dict:
    budget = min(_SURVEY_ROWS, _SURVEY_CELLS // max(1, len(names)))
    sample = table
    if budget < rows:
        draw = uniform(content_hash(table))
        kept = draw < budget / rows
        # Rare classes get a sample of their own, so that a column which gives them away is seen.
        rare = {value: count for value, count in class_rows.items() if count * budget < _RARE_ROWS * rows}
        if labels and rare:
            kept |= col(labels.column).isin(list(rare)) & (draw < _RARE_ROWS / sum(rare.values()))
        sample = table.where(kept)
        if sample.isEmpty():  # a few distinct rows, each repeated many times
            sample = table.distinct()
    surveyed = pick(sample, [*names, *([labels.column] if labels else [])])
    return on_all_rows(surveyed, partial(survey, names=names, labels=labels))


def _resolved_folds(config: JobConfig, labels: Labels | None) -> Folds:
    stratified = labels is not None and labels.task != "regression" and config.id is not None
    if config.folds.scheme == "stratified" and labels and labels.task == "regression":
        raise InputError("Stratified folds need classes, and this is a regression. Use `folds.scheme: key`.")
    scheme = config.folds.scheme or ("stratified" if stratified else "key")
    holdout = config.folds.holdout if config.levels else 0.0
    gap = config.folds.gap_days
    if gap is None and scheme == "time" and config.labels:
        gap = max(sparkstack.ConversionLabels(**config.labels).settings.horizons, default=None)
    update = {"scheme": scheme, "k": config.folds.k or 5, "holdout": holdout, "gap_days": gap}
    return config.folds.model_copy(update=update)
