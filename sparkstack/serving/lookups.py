"""Numbers per category, or per combination of categories, frozen at fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkstack.records import record
from sparkstack.serving.keys import refuse_respelled, require_categories, require_findable
from sparkstack.serving.scorer import Columns, Output, Scorer, dense_output
from sparkstack.serving.values import NULL, Vocabulary
from sparkstack.serving.vectors import dense_vectors, to_dense

VALUES = "values"  # a look-up table's last column, after its keys as text


@record("lookup")
class Lookup:
    """Without `keys`, the table stays in Spark, which joins its values on as the column `name`."""

    name: str
    columns: list[str]
    fallback: np.ndarray  # for keys that the table lacks
    keys: list[pa.Array] | None = None  # text, one array per column; null matches null
    values: np.ndarray | None = None

    def holding(self, table: pa.Table) -> Lookup:
        *keys, lists = (column.combine_chunks() for column in table.columns)
        values = lists.flatten().to_numpy().reshape(len(table), len(self.fallback))
        return replace(self, keys=keys, values=values)

    def check(self, types: Mapping[str, pa.DataType]) -> None:
        for name, keys in zip(self.columns, self.keys or [], strict=False):
            require_findable(name, keys, types.get(name, pa.null()))

    def rows(self, columns: Columns) -> np.ndarray:
        """(rows, width)."""
        if self.keys is None:
            joined = to_dense(columns[self.name], len(self.fallback), self.name)
            return np.where(np.isnan(joined[:, :1]), self.fallback, joined)
        return self._values_then_fallback.take(self.positions(columns), axis=0)

    def positions(self, columns: Columns) -> np.ndarray:
        """Each row's place in the table, or -1."""
        places: Any = 0
        for name, (vocabulary, combinations) in zip(self.columns, self._index, strict=True):
            places = combinations.get_indexer(
                _combined(places, vocabulary.positions(columns[name]), vocabulary)
            )
        return places

    @cached_property
    def _values_then_fallback(self) -> np.ndarray:
        assert self.values is not None
        return np.vstack([self.values, self.fallback.astype(self.values.dtype)])

    @cached_property
    def _index(self) -> list[tuple[Vocabulary, Any]]:
        """Per column, its values and their combinations with those before; renumbered, so nothing overflows."""
        import pandas as pd

        steps = []
        places: Any = 0
        for keys in self.keys or []:
            encoded = pc.dictionary_encode(keys)
            vocabulary = Vocabulary(encoded.dictionary)
            places, seen = pd.factorize(
                _combined(places, encoded.indices.fill_null(NULL).to_numpy(), vocabulary)
            )
            steps.append((vocabulary, pd.Index(seen)))
        return steps


def _combined(places: np.ndarray | int, positions: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    return places * (len(vocabulary) - NULL) + (positions.astype(np.int64) - NULL)


@record("lookups")
class Lookups(Scorer):
    """One vector: each look-up's values, side by side."""

    lookups: list[Lookup]
    output: str
    slots: list[str]
    types: dict[str, str]  # of the key columns, at fit

    @property
    def inputs(self) -> list[str]:
        needed = ([lookup.name] if lookup.keys is None else lookup.columns for lookup in self.lookups)
        return list(dict.fromkeys(name for names in needed for name in names))

    @property
    def outputs(self) -> list[Output]:
        return [dense_output(self.output, self.slots)]

    def check(self, types: Mapping[str, pa.DataType]) -> None:
        require_categories(types, self.types)
        for name, trained_as in self.types.items():
            refuse_respelled(name, trained_as, types.get(name, pa.null()))
        for lookup in self.lookups:
            lookup.check(types)

    def score(self, columns: Columns, threads: int = 1) -> Columns:
        parts = [lookup.rows(columns) for lookup in self.lookups]
        return {self.output: dense_vectors(np.concatenate(parts, axis=1, dtype=np.float64))}

    def with_tables(self, tables: Mapping[str, pa.Table]) -> Lookups:
        filled = [
            lookup.holding(tables[lookup.name]) if lookup.keys is None else lookup for lookup in self.lookups
        ]
        return replace(self, lookups=filled)


@record("lookup_ratios")
class LookupRatios(Lookups):
    """Each slot is one looked-up value over another, or 0 over 0 as 0."""

    constants: list[float]  # placed before the look-ups' values
    numerators: list[int]
    denominators: list[int]

    def score(self, columns: Columns, threads: int = 1) -> Columns:
        parts = [lookup.rows(columns) for lookup in self.lookups]
        values = np.hstack([np.tile(self.constants, (len(parts[0]), 1)), *parts])
        below = values[:, self.denominators]
        return {self.output: dense_vectors(values[:, self.numerators] / np.where(below > 0, below, 1))}
