"""Training rows as blocks of float32 or CSR, and back into matrices inside a task."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sparkstack import records
from sparkstack.engine.profile import GROUP, LABEL, TAG, TIME, WEIGHT, trainable
from sparkstack.kernels.hashing import hash_rows, mix
from sparkstack.learners.matrix import Matrix, Target
from sparkstack.learners.team import ALONE, Team
from sparkstack.serving.labels import Labels
from sparkstack.serving.layout import Layout
from sparkstack.serving.scorer import Columns
from sparkstack.serving.values import as_numbers

# The arrays of a `Target`, with each row's "tags" and a hash of the whole row, "order".
PerRow = dict[str, np.ndarray]


class Fit(NamedTuple):
    """One model to fit per learner."""

    tag: int | None  # the fold that it will score; None for the model that scores new rows
    folds: list[int]  # the folds that it trains on
    before: float | None = None  # under time folds, it knows only labels that were known by then


class Rows(NamedTuple):
    inputs: Matrix
    per_row: PerRow

    def take(self, rows: np.ndarray) -> Rows:
        return Rows(self.inputs.take(rows), taken(self.per_row, rows))

    def block(self) -> bytes:
        sparse = self.inputs.sparse
        buffers = None if sparse is None else [sparse.data, sparse.indices, sparse.indptr]
        return records.dumps({"dense": self.inputs.dense, "sparse": buffers, "per_row": self.per_row})


def taken(per_row: Mapping[str, Any], rows: np.ndarray | slice) -> PerRow:
    return {name: values[rows] for name, values in per_row.items()}


def concatenated(parts: Sequence[PerRow]) -> PerRow:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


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
        whole = Rows(inputs, per_row)
        if shards == 1:
            return [whole.block()]
        keys = per_row["groups" if whole_groups and GROUP in columns else "order"]
        owners = mix(keys, seed=shards) % np.uint64(shards)
        dealt = np.split(
            np.argsort(owners, kind="stable"),
            np.bincount(owners.astype(np.int64), minlength=shards).cumsum()[:-1],
        )
        return [whole.take(rows).block() for rows in dealt]

    def unpack(self, block: bytes | bytearray) -> Rows:
        part, sparse = records.loads(block), None
        if part["sparse"] is not None:
            from scipy.sparse import csr_matrix

            width = sum(run.width for run in self.layout.blocks)
            sparse = csr_matrix(tuple(part["sparse"]), shape=(len(part["dense"]), width))
        return Rows(Matrix(part["dense"], self.layout.slots, sparse, self.layout.blocks), part["per_row"])

    def target(self, per_row: PerRow, team: Team = ALONE) -> Target:
        arrays: dict[str, Any] = {name: per_row[name] for name in per_row.keys() - {"tags", "order"}}
        return Target(
            task=self.labels.task, classes=len(self.labels.names), gap=self.gap, team=team, **arrays
        )

    def chosen(self, per_row: PerRow, fit: Fit) -> np.ndarray:
        """Whether each row trains `fit`."""
        chosen = np.isin(per_row["tags"], fit.folds)
        if fit.before is not None and "times" in per_row:
            chosen &= per_row["times"] + self.gap < fit.before
        return chosen
