"""Which rows belong to which days."""

from __future__ import annotations

import math
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkstack.engine.columns import col, require_columns
from sparkstack.errors import InputError
from sparkstack.features.time_gaps import TimeGaps
from sparkstack.job.refresh.settings import RefreshSettings


def start_of(day: date, settings: RefreshSettings) -> datetime:
    return datetime.combine(day, time(), ZoneInfo(settings.time_zone))


def look_back(stages: Iterable[object]) -> timedelta:
    """How many earlier days these stages must see to give a day's rows the values that training gave."""
    periods = [stage.settings.lookBackDays for stage in stages if isinstance(stage, TimeGaps)]
    if None in periods:
        raise InputError("A refresh reads only part of the past, so TimeGaps needs `lookBackDays`. Set it.")
    return timedelta(math.ceil(max(periods, default=0)))


def between(rows: DataFrame, settings: RefreshSettings, first: date, end: date) -> Column:
    """Whether a row's day is from `first` up to, but not on, `end`. Literal bounds let Spark skip files."""
    require_columns(rows, [settings.time], "refresh.time")
    kind = dict(rows.dtypes)[settings.time]
    if kind not in ("date", "timestamp", "timestamp_ntz"):
        if rows.isEmpty():  # a CSV file with no rows has no types
            return F.lit(False)
        raise InputError(
            f"refresh.time names {settings.time!r}, which is {kind}. "
            "Name a date or timestamp column, or cast this one in a `query`."
        )

    def bound(day: date) -> Column:
        return F.lit(start_of(day, settings).isoformat() if kind == "timestamp" else str(day)).cast(kind)

    return (col(settings.time) >= bound(first)) & (col(settings.time) < bound(end))
