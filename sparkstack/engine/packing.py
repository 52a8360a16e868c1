"""Training rows as blocks of float32 or CSR, and back into one matrix inside a task."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from sparkstack import records
from sparkstack.engine.profile import GROUP, LABEL, TAG, TIME, WEIGHT, trainable
from sparkstack.kernels.hashing import hash_rows, mix
from sparkstack.learners.matrix import Matrix, Target
from sparkstack.serving.labels import Labels
from sparkstack.serving.layout import Layout
from sparkstack.serving.scorer import Columns
from sparkstack.serving.values import as_numbers


class Fit(NamedTuple):
    """One model to fit per learner."""

    tag: int | None  # the fold that it will score; None for the model that scores new rows
    folds: list[int]  # the folds that it trains on
    before: float | None = None  # under time folds, it knows only labels that were known by then


class Rows(NamedTuple):
    inputs: Matrix
    target: Target
    tags: np.ndarray

    def for_fit(self, fit: Fit) -> tuple[Matrix, Target]:
        chosen = np.isin(self.tags, fit.folds)
        if fit.before is not None and self.target.times is not None:
            chosen &= self.target.times + self.target.gap < fit.before
        rows = slice(None) if chosen.all() else np.flatnonzero(chosen)
        return self.inputs.take(rows), self.target.take(rows)


def _block(inputs: Matrix, per_row: dict[str, np.ndarray]) -> bytes:
    sparse = (
        None if inputs.sparse is None else [inputs.sparse.data, inputs.sparse.indices, inputs.sparse.indptr]
    )
    return records.dumps({"dense": inputs.dense, "sparse": sparse, "per_row": per_row})


class Packer(NamedTuple):
    layout: Layout
    labels: Labels
    gap: float

    def pack(self, columns: Columns, shards: int = 1, whole_groups: bool = False) -> list[bytes]:
        """The trainable rows of a chunk, dealt by their hashes into a block for each shard."""
        usable = trainable(columns)
        if not usable.all():
            columns = {name: array.filter(usable) for name, array in columns.items()}
        inputs = self.layout.encode(columns)
        per_row = {"values": self.labels.encode(columns[LABEL]), "tags": columns[TAG].to_numpy()}
        per_row |= {
            key: as_numbers(columns[name])
            for key, name in (("weights", WEIGHT), ("times", TIME))
            if name in columns
        }
        if GROUP in columns:
            per_row["groups"] = columns[GROUP].to_numpy()
        per_row["order"] = hash_rows(inputs.dense, inputs.sparse, *per_row.values())
        if shards == 1:
            return [_block(inputs, per_row)]
        keys = per_row["groups" if whole_groups and GROUP in columns else "order"]
        owners = mix(keys, seed=shards) % np.uint64(shards)
        dealt = np.split(
            np.argsort(owners, kind="stable"),
            np.bincount(owners.astype(np.int64), minlength=shards).cumsum()[:-1],
        )
        return [
            _block(inputs.take(rows), {key: values[rows] for key, values in per_row.items()})
            for rows in dealt
        ]

    def unpack(self, blocks: Iterable[bytes | bytearray]) -> Rows:
        """Rows in the order of their hashes, so that models do not depend on partitioning. Needs one block."""
        parts = [records.loads(block) for block in blocks]
        per_row: dict[str, Any] = {
            key: np.concatenate([part["per_row"][key] for part in parts]) for key in parts[0]["per_row"]
        }
        order = np.argsort(per_row.pop("order"))
        per_row = {key: values[order] for key, values in per_row.items()}
        tags = per_row.pop("tags")
        inputs = Matrix(
            self._dense(parts, order), self.layout.slots, self._sparse(parts, order), self.layout.blocks
        )
        return Rows(
            inputs,
            Target(task=self.labels.task, classes=len(self.labels.names), gap=self.gap, **per_row),
            tags,
        )

    def _dense(self, parts: list[dict[str, Any]], order: np.ndarray) -> np.ndarray:
        dense = np.empty((len(order), len(self.layout.slots)), np.float32)
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        start = 0
        for part in parts:
            block = part.pop("dense")
            dense[places[start : start + len(block)]] = block
            start += len(block)
        return dense

    def _sparse(self, parts: list[dict[str, Any]], order: np.ndarray) -> Any:
        if not self.layout.blocks:
            return None
        from scipy.sparse import csr_matrix, vstack

        width = sum(block.width for block in self.layout.blocks)
        pieces = (tuple(part.pop("sparse")) for part in parts)
        return vstack([csr_matrix(piece, shape=(len(piece[2]) - 1, width)) for piece in pieces], "csr")[order]
