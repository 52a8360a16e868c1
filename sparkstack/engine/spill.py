"""A task's training rows, written to its local disk as they arrive."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from sparkstack.engine.packing import Fit, Packer, Rows
from sparkstack.learners.matrix import Matrix, Target
from sparkstack.learners.shard import DiskArray, Room, Scratch, Shard
from sparkstack.learners.team import Team

_BATCH_BYTES = 16 << 20
_PER_ROW = ("values", "weights", "groups", "times")


class SpilledRows:
    """Like `packing.Rows`, with one piece in memory at a time. Needs one block, which may hold no rows."""

    def __init__(self, blocks: Iterable[bytearray], packer: Packer, room: Room) -> None:
        self.packer, self.room = packer, room
        self.per_row: dict[str, DiskArray] = {}
        self.inputs = Shard.of((self._keep(packer.unpack(batch)) for batch in _batches(blocks)), room)

    def _keep(self, rows: Rows) -> Matrix:
        arrays = {"tags": rows.tags} | {name: getattr(rows.target, name) for name in _PER_ROW}
        for name, values in arrays.items():
            if name in self.per_row:
                self.per_row[name].append(values)
            elif values is not None:
                self.per_row[name] = DiskArray(Scratch(self.room.folder), values)
        return rows.inputs

    def for_fit(self, fit: Fit, team: Team) -> tuple[Shard, Target]:
        labels, names = self.packer.labels, [name for name in self.per_row if name != "tags"]
        chosen: dict[str, list[np.ndarray]] = {name: [] for name in names}

        def target_of(arrays: dict[str, np.ndarray]) -> Target:
            return Target(
                task=labels.task, classes=len(labels.names), gap=self.packer.gap, team=team, **arrays
            )

        def pieces() -> Iterator[Matrix]:
            for rows, piece in self.inputs.pieces():
                target = target_of({name: self.per_row[name][rows] for name in names})
                piece, target = Rows(piece, target, self.per_row["tags"][rows]).for_fit(fit)
                for name in names:
                    chosen[name].append(getattr(target, name))
                yield piece

        inputs = Shard.of(pieces(), self.room)
        return inputs, target_of({name: np.concatenate(chosen.pop(name)) for name in names})


def _batches(blocks: Iterable[bytearray]) -> Iterator[list[bytearray]]:
    batch: list[bytearray] = []
    size = 0
    for block in blocks:
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(block)
        size += len(block)
    yield batch
