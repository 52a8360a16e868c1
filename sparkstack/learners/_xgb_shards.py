"""Streaming a shard into XGBoost. The leading underscore keeps `records` from importing it."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from typing import Any

import xgboost

from sparkstack.learners.footprint import XGBOOST_PER_VALUE, own_bytes
from sparkstack.learners.matrix import Matrix, Target
from sparkstack.learners.shard import Shard


class _Pieces(xgboost.DataIter):
    def __init__(
        self, shard: Shard, target: Target, table: Callable[[Matrix], Any], types: Any, cache: str | None
    ) -> None:
        super().__init__(cache_prefix=cache, on_host=False)
        self.shard, self.target, self.table, self.types = shard, target, table, types
        self.reset()

    def reset(self) -> None:
        self.remaining = self.shard.pieces()

    def next(self, input_data: Callable) -> bool:
        for rows, piece in self.remaining:
            labels = self.target.take(rows)
            input_data(
                data=self.table(piece), label=labels.values, weight=labels.weights, feature_types=self.types
            )
            return True
        return False


def binned_shard(
    shard: Shard, target: Target, table: Callable[[Matrix], Any], feature_types: Any = None, **settings: Any
) -> xgboost.DMatrix:
    """Bins that the team agrees on: in memory if they fit everyone's, or else paged from disk."""
    shard, target = shard.padded(target)
    per_row = own_bytes(target.width) + XGBOOST_PER_VALUE * (len(shard.slots) + 2 * shard.entries)
    cramped = target.team.count(int(len(shard) * per_row > shard.room.memory))
    if cramped or isinstance(settings["ref"], xgboost.ExtMemQuantileDMatrix):
        cache = f"{tempfile.mkdtemp(dir=shard.room.folder)}/pages"
        return xgboost.ExtMemQuantileDMatrix(_Pieces(shard, target, table, feature_types, cache), **settings)
    return xgboost.QuantileDMatrix(_Pieces(shard, target, table, feature_types, None), **settings)
