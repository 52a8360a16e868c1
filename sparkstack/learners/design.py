"""The inputs as linear models and networks need them: standardised numbers and sparse indicators."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sparkstack.kernels.threads import map_in_order
from sparkstack.learners.matrix import Matrix, Target
from sparkstack.records import record

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

# Adds a float64 array over all shards of the rows, giving each shard the same total.
Reduce = Callable[[np.ndarray], np.ndarray]

CHUNK_VALUES = 2**18  # so that a chunk stays in the processor's cache


def one_shard(sums: np.ndarray) -> np.ndarray:
    return sums


class Encoded(NamedTuple):
    numbers: np.ndarray  # float32, a column per slot; all 0 for a category or a constant
    indicators: csr_matrix  # float32, commonest column first; indices are not sorted


@record("design")
class Design:
    """Numbers get mean 0 and variance 1, and a missing one becomes 0 beside a flag.

    Categories are one-hot, with null as one more value. Sparse columns are never centred, only scaled so that
    their stored values have a mean square of 1. A value or flag that training never saw has no column.
    """

    centres: np.ndarray
    factors: np.ndarray
    starts: np.ndarray  # each slot's first candidate, as `kernels.design` numbers them
    sparse_width: int
    candidates: np.ndarray  # of each indicator column
    indicator_factors: np.ndarray
    shares: np.ndarray  # of the total weight, on rows that hold each indicator
    spreads: np.ndarray  # each indicator's standard deviation
    sources: list[str]  # the input column of each slot, then of each block
    block_widths: np.ndarray

    @staticmethod
    def of(inputs: Matrix, target: Target) -> Design:
        return inputs.shared("design", lambda: Design.fit(inputs, target.weights))

    @staticmethod
    def fit(inputs: Matrix, weights: np.ndarray | None, reduce: Reduce = one_shard) -> Design:
        starts = np.cumsum([0, *(slot.categories + 1 for slot in inputs.slots)])
        widths = np.array([block.width for block in inputs.blocks], dtype=np.int64)
        (gaps, sums, squares), moments = _moments(inputs, weights, starts, int(widths.sum()), reduce)
        centres = sums / np.maximum(1 - gaps, 1e-300)
        variances = squares - centres * sums
        varies = (variances > 1e-13 * squares) & (np.diff(starts) == 1)
        moments[0, starts[1:] - 1] = gaps
        moments[1:, : starts[-1]] = moments[0, : starts[-1]]
        seen = np.flatnonzero(moments[0])
        seen = seen[np.argsort(-moments[0, seen], kind="stable")]
        shares, means, mean_squares = moments[:, seen]
        factors = np.sqrt(shares / np.maximum(mean_squares, 1e-70))
        return Design(
            centres.astype(np.float32),
            (varies / np.sqrt(np.where(varies, variances, 1))).astype(np.float32),
            starts,
            int(widths.sum()),
            seen,
            factors.astype(np.float32),
            shares.astype(np.float32),
            (factors * np.sqrt(np.maximum(mean_squares - means**2, 0))).astype(np.float32),
            [part.column for part in (*inputs.slots, *inputs.blocks)],
            widths,
        )

    @property
    def width(self) -> int:
        """Numbers and indicators together."""
        return len(self.centres) + len(self.candidates)

    @cached_property
    def _lookups(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        columns = np.full(self.starts[-1] + 2 * self.sparse_width, -1, dtype=np.int32)
        columns[self.candidates] = np.arange(len(self.candidates))
        coded = np.diff(self.starts) > 1
        return np.flatnonzero(coded), np.flatnonzero(~coded & (columns[self.starts[:-1]] >= 0)), columns

    @cached_property
    def owners(self) -> np.ndarray:
        """The place in `sources` of each indicator's slot or block."""
        ends = np.concatenate([self.starts[1:], self.starts[-1] + 2 * np.cumsum(self.block_widths)])
        return np.searchsorted(ends, self.candidates, side="right")

    def encode(self, inputs: Matrix, rows: np.ndarray) -> Encoded:
        from scipy.sparse import csr_matrix

        from sparkstack.kernels.design import indicators, standardise

        dense, indptr, indices, data = _buffers(inputs)
        numbers = np.empty((len(rows), len(self.centres)), dtype=np.float32)
        standardise(dense, rows, self.centres, self.factors, numbers)
        coded, gappy, columns = self._lookups
        room = len(rows) * (len(coded) + len(gappy)) + 1
        if len(data):
            room += int((indptr[rows + 1] - indptr[rows]).sum())
        ends, places = np.zeros(len(rows) + 1, dtype=np.int32), np.empty(room, dtype=np.int32)
        values = np.ones(room, dtype=np.float32)
        lookups = (self.starts, coded, gappy, columns, self.indicator_factors)
        indicators(dense, indptr, indices, data, rows, *lookups, ends, places, values)
        return Encoded(numbers, csr_matrix((values, places, ends), shape=(len(rows), len(self.candidates))))

    def chunks(self, rows: np.ndarray, outputs: int = 1) -> list[np.ndarray]:
        """`rows` in runs that fit the cache, yet outweigh the work of adding up a wide gradient."""
        size = max(CHUNK_VALUES // (len(self.centres) + 4 * outputs + 4), len(self.candidates) // 8, 512)
        return [rows[start : start + size] for start in range(0, max(len(rows), 1), size)]

    def apply(
        self, function: Callable[[Encoded], np.ndarray], inputs: Matrix, threads: int = 1
    ) -> np.ndarray:
        """`function` of all rows, of which only a few chunks are encoded at a time."""
        chunks = self.chunks(np.arange(len(inputs)))
        parts = map_in_order(lambda rows: function(self.encode(inputs, rows)), chunks, threads)
        return np.concatenate(list(parts))

    def importance(self, sizes: np.ndarray) -> dict[str, float]:
        """The spread that each input column causes, given how strongly each design column is used."""
        slots = len(self.centres)
        variances = np.zeros(len(self.sources))
        variances[:slots] = (sizes[:slots] * (self.factors > 0)) ** 2
        np.add.at(variances, self.owners, (sizes[slots:] * self.spreads) ** 2)
        names, codes = np.unique(self.sources, return_inverse=True)
        return dict(zip(names.tolist(), np.sqrt(np.bincount(codes, variances)).tolist(), strict=True))


def _buffers(inputs: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    dense = np.ascontiguousarray(inputs.dense)
    if inputs.sparse is not None:
        return dense, inputs.sparse.indptr, inputs.sparse.indices, inputs.sparse.data
    indptr = inputs.shared("empty indptr", lambda: np.zeros(len(inputs) + 1, dtype=np.int32))
    return dense, indptr, np.empty(0, dtype=np.int32), np.empty(0, dtype=np.float32)


def _moments(
    inputs: Matrix, weights: np.ndarray | None, starts: np.ndarray, sparse_width: int, reduce: Reduce
) -> tuple[np.ndarray, np.ndarray]:
    """The sums of `add_moments`, as shares of the total weight."""
    from sparkstack.kernels.design import add_moments

    dense, indptr, indices, data = _buffers(inputs)
    weights = np.ones(len(inputs)) if weights is None else np.ascontiguousarray(weights)
    numbers, candidates = np.zeros((3, len(inputs.slots))), np.zeros((3, starts[-1] + 2 * sparse_width))
    for start in range(0, len(inputs), 4096):  # short sums round less, which matters far from zero
        part, stop = np.zeros_like(numbers), start + 4096
        ends = indptr[start : stop + 1]
        add_moments(dense[start:stop], ends, indices, data, weights[start:stop], starts, part, candidates)
        numbers += part
    total = reduce(np.array([weights.sum()]))[0]
    return reduce(numbers) / total, reduce(candidates) / total
