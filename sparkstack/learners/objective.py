"""A linear model's mean loss over some rows, as plain sums that shards of the rows can add up."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparkstack.kernels.margins import Loss
from sparkstack.kernels.newton import Curvature, Penalty, Point, minimise
from sparkstack.kernels.threads import map_in_order
from sparkstack.learners.design import Design, Encoded, Reduce, one_shard
from sparkstack.learners.matrix import Matrix

KEPT_BYTES = 2**28  # of encoded chunks; the others are encoded again on each pass
PILOT_ROWS = 30_000


@dataclass(frozen=True, eq=False)
class Problem:
    """What is fitted. Coefficients are (outputs, 1 + design.width), the intercept first."""

    design: Design
    inputs: Matrix
    labels: np.ndarray
    weights: np.ndarray | None
    loss: Loss
    outputs: int
    threads: int = 1
    reduce: Reduce = one_shard

    @cached_property
    def head(self) -> int:
        """How many leading columns get a full block of the Hessian."""
        room = max(int(1024 / self.outputs**0.5), 128)
        return min(1 + self.design.width, 1 + len(self.design.centres) + 192, room)

    def penalty(self, alpha: float, l1_ratio: float, scale_indicators: bool) -> Penalty:
        spreads = np.ones(1 + self.design.width)
        spreads[0] = 0
        if scale_indicators:  # a constant indicator is left to the intercept
            spreads[1 + len(self.design.centres) :] = np.where(
                self.design.spreads > 1e-6, self.design.spreads, 1
            )
        return Penalty(alpha * l1_ratio * spreads, alpha * (1 - l1_ratio) * spreads**2)


class Objective:
    """The loss of a `Problem` on some of its rows. Every decision rests on reduced sums alone."""

    def __init__(self, problem: Problem, rows: np.ndarray) -> None:
        self.problem, self.rows = problem, rows
        self.chunks = problem.design.chunks(rows, problem.outputs)
        weight = len(rows) if problem.weights is None else problem.weights[rows].sum()
        self.count, self.weight = problem.reduce(np.array([len(rows), weight], dtype=np.float64)).tolist()
        self._kept: dict[int, tuple[Encoded, np.ndarray, np.ndarray]] = {}
        self._kept_bytes = 0

    def start(self) -> Point:
        """A point to fit any penalty from: a fit on a sample where rows are many, otherwise zero."""
        stride = int(self.count // PILOT_ROWS)
        if stride < 4:
            return self.evaluate(np.zeros((self.problem.outputs, 1 + self.problem.design.width)), True)
        pilot = Objective(self.problem, self.rows[::stride])
        ridge = self.problem.penalty(10 / PILOT_ROWS, 0, scale_indicators=False)
        return self.evaluate(minimise(pilot.evaluate, pilot.start(), ridge, 1e-3).coefficients, True)

    def evaluate(self, coefficients: np.ndarray, curved: bool = False) -> Point:
        """One pass over the rows, and one `reduce`."""
        outputs, head, size = self.problem.outputs, self.problem.head, coefficients.size
        columns = np.ascontiguousarray(coefficients.T, dtype=np.float32)
        sums = np.zeros(1 + size + curved * (size + outputs * head * head))
        numbers = range(len(self.chunks))
        for parts in map_in_order(lambda n: self._sums(n, columns, curved), numbers, self.problem.threads):
            end = 0
            for part in parts:
                sums[end : end + part.size] += part.ravel()
                end += part.size
        loss, gradient, diagonal, blocks = np.split(
            self.problem.reduce(sums) / self.count, [1, 1 + size, 1 + 2 * size]
        )
        curvature = None
        if curved:
            curvature = Curvature(blocks.reshape(outputs, head, head), diagonal.reshape(-1, outputs).T.copy())
            # A sample can miss a column's rare large values; the diagonal is exact.
            sampled = np.einsum("kjj->kj", curvature.blocks)
            sampled += np.maximum(curvature.diagonal[:, :head] - 1.5 * sampled, 0)
        return Point(coefficients, float(loss[0]), gradient.reshape(-1, outputs).T.copy(), curvature)

    def _chunk(self, number: int) -> tuple[Encoded, np.ndarray, np.ndarray]:
        """A chunk's design, labels, and weights scaled to a mean of 1 over all rows."""
        if number in self._kept:
            return self._kept[number]
        problem, rows = self.problem, self.chunks[number]
        encoded = problem.design.encode(problem.inputs, rows)
        weights = (
            np.ones(len(rows))
            if problem.weights is None
            else problem.weights[rows] * self.count / self.weight
        )
        chunk = encoded, problem.labels[rows].astype(np.float32), weights.astype(np.float32)[:, None]
        if self._kept_bytes < KEPT_BYTES:
            self._kept[number] = chunk
            self._kept_bytes += encoded.numbers.nbytes + 16 * encoded.indicators.nnz + 12 * len(rows)
        return chunk

    def _sums(self, number: int, columns: np.ndarray, curved: bool) -> list[np.ndarray]:
        encoded, labels, weights = self._chunk(number)
        losses, slopes, curvatures = self.problem.loss(margins(encoded, columns), labels)
        sums = [np.sum(losses * weights[:, 0], dtype=np.float64), *_column_sums(encoded, slopes * weights)]
        if curved and len(labels):
            curvatures = np.maximum(curvatures, 1e-6) * weights
            sparse = encoded.indicators
            squares = type(sparse)((sparse.data**2, sparse.indices, sparse.indptr), shape=sparse.shape)
            sums += _column_sums(Encoded(encoded.numbers**2, squares), curvatures)
            sums.append(self._blocks(encoded, curvatures))
        return sums

    def _blocks(self, encoded: Encoded, curvatures: np.ndarray) -> np.ndarray:
        """Each output's Hessian over the head columns, from rows drawn in proportion to their curvature."""
        head, outputs = self.problem.head, self.problem.outputs
        wanted = max(min(self.count / 16, 2**15), 16 * head, 4096) / outputs**0.5
        draws = int(np.ceil(wanted * len(curvatures) / self.count))
        blocks = np.empty((outputs, head, head), dtype=np.float32)
        for output, masses in enumerate(curvatures.T):
            rows, masses = _draw(masses, draws)
            sample = _leading_columns(encoded, rows, head)
            sample *= np.sqrt(masses, dtype=np.float32)[:, None]
            np.matmul(sample.T, sample, out=blocks[output])
        return blocks


def margins(encoded: Encoded, columns: np.ndarray) -> np.ndarray:
    """(rows, outputs) raw outputs, for (1 + design.width, outputs) coefficients."""
    split = 1 + encoded.numbers.shape[1]
    result = encoded.indicators @ columns[split:]
    result += encoded.numbers @ columns[1:split]
    result += columns[0]
    return result


def _column_sums(encoded: Encoded, values: np.ndarray) -> list[np.ndarray]:
    return [values.sum(axis=0), encoded.numbers.T @ values, encoded.indicators.T @ values]


def _draw(masses: np.ndarray, draws: int) -> tuple[np.ndarray, np.ndarray]:
    """A systematic sample of row numbers, and the mass that each stands for."""
    if draws >= len(masses):
        return np.arange(len(masses)), masses
    running = np.cumsum(masses, dtype=np.float64)
    share = running[-1] / draws
    rows, repeats = np.unique(np.searchsorted(running, (np.arange(draws) + 0.5) * share), return_counts=True)
    return rows, repeats * share


def _leading_columns(encoded: Encoded, rows: np.ndarray, head: int) -> np.ndarray:
    parts = [np.ones((len(rows), 1), dtype=np.float32), encoded.numbers[rows, : head - 1]]
    if (rest := head - 1 - encoded.numbers.shape[1]) > 0:
        parts.append(encoded.indicators[rows][:, :rest].toarray())
    return np.hstack(parts)
