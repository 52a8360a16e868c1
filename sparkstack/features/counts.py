"""Counts, distinct counts and shares by groups of keys."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkstack.engine.columns import col, refuse_clashes, type_names
from sparkstack.engine.exchange import map_chunks
from sparkstack.engine.params import REQUIRED, Name, Setting
from sparkstack.engine.stage import StageEstimator
from sparkstack.errors import InputError
from sparkstack.features.keys import KeyGroups, counted_columns, weights_in
from sparkstack.features.lookups import LookupModel, LookupParams, lookup_name, ship_or_join
from sparkstack.serving.keys import coded
from sparkstack.serving.lookups import VALUES, Lookup, LookupRatios
from sparkstack.serving.scorer import Columns

Group = tuple[str, ...]
_ONE, _TOTAL = range(2)  # the scorer's constants


class _CountParams(LookupParams):
    groups = Setting(KeyGroups, REQUIRED, "What to count by: each a column, or a list of columns.")
    distinct = Setting(
        list[Name], [], "Columns whose distinct values are counted in each group that lacks them."
    )
    shares = Setting(bool, False, "Add each count as a share of the count without the group's last column.")
    weightCol = Setting(Name | None, None, "Row weights, 0 or more, which are summed in place of counting.")
    outputCol = Setting(Name, "counts", "The vector column to add.")


class GroupCountsModel(_CountParams, LookupModel):
    pass


class GroupCounts(_CountParams, StageEstimator):
    """Counts the training rows by each group, so that a row's values do not depend on its batch.

    Slots are named `count(ip,app)`, `distinct(os|ip,app)` and `share(app|ip)`. Null is a key like any other, but
    is not a distinct value. Unseen keys get 0. All groups are counted in one scan, and the driver holds at most
    `maxShippedKeys` keys of each.

    >>> GroupCounts(groups=["ip", ["ip", "app"]], distinct=["os"], shares=True).fit(clicks)
    """

    def _fit(self, dataset: DataFrame) -> GroupCountsModel:
        settings, user = self.settings, type(self).__name__
        refuse_clashes(dataset.columns, [settings.outputCol], user)
        tallies = _tallies(settings)
        names = list(dict.fromkeys([*(name for group in tallies for name in group), *settings.distinct]))
        rows = counted_columns(dataset, names, settings.weightCol, user)
        total = rows.agg(F.sum(col(settings.weightCol) if settings.weightCol else F.lit(1))).collect()[0][0]
        if not total:
            raise InputError(
                f"{user} was given no rows, or none with weight. Check the table and its filters."
            )
        empty = {
            number: Lookup(lookup_name(number), list(group), np.zeros(1 + len(distinct)))
            for number, (group, distinct) in enumerate(tallies.items())
        }
        counted = _count(rows, tallies, names, settings.weightCol)
        lookups, tables = ship_or_join(counted, empty, settings.maxShippedKeys)
        slots, above, below = map(list, zip(*_slots(tallies, settings), strict=True))
        types = type_names(dataset, (name for group in tallies for name in group))
        scorer = LookupRatios(
            list(lookups.values()), settings.outputCol, slots, types, [1.0, float(total)], above, below
        )
        return self._fitted(GroupCountsModel, scorer, tables)


def _tallies(settings: Any) -> dict[Group, list[str]]:
    """Each group to count, with the columns whose distinct values it needs."""
    distinct = dict.fromkeys(settings.distinct)
    tallies = {tuple(group): [name for name in distinct if name not in group] for group in settings.groups}
    for group in settings.groups:
        if settings.shares and len(group) > 1:
            tallies.setdefault(tuple(group[:-1]), [])
    return tallies


class _Slot(NamedTuple):
    name: str
    numerator: int
    denominator: int = _ONE


def _slots(tallies: dict[Group, list[str]], settings: Any) -> Iterator[_Slot]:
    starts: dict[Group, int] = {(): _TOTAL}
    start = _TOTAL + 1
    for group, distinct in tallies.items():
        starts[group], start = start, start + 1 + len(distinct)
    for group in dict.fromkeys(map(tuple, settings.groups)):
        yield _Slot(f"count({','.join(group)})", starts[group])
        for place, name in enumerate(tallies[group], starts[group] + 1):
            yield _Slot(f"distinct({name}|{','.join(group)})", place)
        if settings.shares:
            within = f"|{','.join(group[:-1])}" if len(group) > 1 else ""
            yield _Slot(f"share({group[-1]}{within})", starts[group], starts[group[:-1]])


def _count(
    rows: DataFrame, tallies: dict[Group, list[str]], names: list[str], weight: str | None
) -> DataFrame:
    """Rows for `ship_or_join`. Measure 0 is the count, and measure m the group's m-th distinct column."""
    scan = partial(_count_chunks, tallies=tallies, names=names, weight=weight)
    found = map_chunks(rows, scan, "lookup int, keys array<string>, measure int, value string, count double")
    measures = range(1, 1 + max(map(len, tallies.values())))
    if measures:
        found = found.groupBy("lookup", "keys", "measure", "value").agg(F.sum("count").alias("count"))
    sums = ["sum(if(measure = 0, count, 0))", *(f"count(if(measure = {m}, value, null))" for m in measures)]
    values = F.expr(f"slice(array({', '.join(sums)}), 1, max(measure) + 1)")
    return found.groupBy("lookup", "keys").agg(values.alias(VALUES))


def _count_chunks(
    chunks: Iterator[Columns], tallies: dict[Group, list[str]], names: list[str], weight: str | None
) -> Iterator[pa.RecordBatch]:
    for columns in chunks:
        encoded, weights = {name: coded(columns[name]) for name in names}, weights_in(columns, weight)
        for number, (group, distinct) in enumerate(tallies.items()):
            for measure, extra in enumerate([[], *([name] for name in distinct)]):
                texts, counts = _combinations([encoded[name] for name in [*group, *extra]], weights)
                size = len(counts)
                value = texts.pop() if extra else pa.nulls(size, pa.string())
                by_row = pa.concat_arrays(texts).take(
                    np.arange(size * len(group)).reshape(len(group), size).T.ravel()
                )
                keys = pa.ListArray.from_arrays(np.arange(size + 1, dtype=np.int32) * len(group), by_row)
                arrays = [
                    np.full(size, number, np.int32),
                    keys,
                    np.full(size, measure, np.int32),
                    value,
                    counts,
                ]
                yield pa.record_batch(arrays, ["lookup", "keys", "measure", "value", "count"])


def _combinations(
    encoded: list[tuple[np.ndarray, pa.Array]], weights: np.ndarray | None
) -> tuple[list[pa.Array], np.ndarray]:
    """The combinations of values that have some weight, as text, and that weight."""
    codes = {str(place): values for place, (values, _) in enumerate(encoded)}
    table = pa.table(codes | {"weight": np.ones(len(codes["0"])) if weights is None else weights})
    sums = table.group_by(list(codes), use_threads=False).aggregate([("weight", "sum")])
    sums = sums.filter(sums["weight_sum"].to_numpy() > 0)
    places = (sums[name].to_numpy() for name in codes)
    texts = [keys.take(pa.array(at, mask=at < 0)) for (_, keys), at in zip(encoded, places, strict=True)]
    return texts, sums["weight_sum"].to_numpy()
