"""Raw rows to a linear design: standardised numbers beside sparse indicators.

Every possible sparse column has a candidate number. A slot owns `categories + 1` of them from
`starts[slot]`, the last for a missing value. Column j of a sparse input owns `starts[-1] + 2 * j` and the
next, for its value and for a missing one. Infinities count as missing.
"""

from __future__ import annotations

import numpy as np

from sparkstack.kernels.jit import jit


@jit()
def add_moments(
    dense: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    numbers: np.ndarray,
    candidates: np.ndarray,
) -> None:
    """Add to three weighted sums for each slot and each candidate.

    A slot's are of its gaps, values and squares. A candidate's are of its occurrences and, if it comes from
    the sparse input, of its values and squares.
    """
    coded = np.flatnonzero(starts[1:] - starts[:-1] > 1)
    gaps, sums, squares = numbers[0], numbers[1], numbers[2]
    for row in range(len(dense)):
        weight, values = weights[row], dense[row]
        for slot in range(len(values)):
            known = abs(values[slot]) < np.inf
            value = np.float64(values[slot]) if known else 0.0
            gaps[slot] += 0.0 if known else weight
            sums[slot] += weight * value
            squares[slot] += weight * value * value
        for slot in coded:
            if 0 <= values[slot] < starts[slot + 1] - starts[slot] - 1:
                candidates[0, starts[slot] + int(values[slot])] += weight
        for entry in range(indptr[row], indptr[row + 1]):
            known = abs(data[entry]) < np.inf
            value = np.float64(data[entry]) if known else 1.0
            candidate = starts[-1] + 2 * indices[entry] + (0 if known else 1)
            candidates[0, candidate] += weight
            candidates[1, candidate] += weight * value
            candidates[2, candidate] += weight * value * value


@jit()
def standardise(
    dense: np.ndarray, rows: np.ndarray, centres: np.ndarray, factors: np.ndarray, out: np.ndarray
) -> None:
    """Write `(value - centre) * factor` for every slot of the chosen rows, or 0 where it is missing."""
    for position in range(len(rows)):
        values, target = dense[rows[position]], out[position]
        for slot in range(len(values)):
            value = (values[slot] - centres[slot]) * factors[slot]
            target[slot] = value if abs(value) < np.inf else np.float32(0)


@jit()
def indicators(
    dense: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    coded: np.ndarray,
    gappy: np.ndarray,
    columns: np.ndarray,
    factors: np.ndarray,
    out_indptr: np.ndarray,
    out_indices: np.ndarray,
    out_data: np.ndarray,
) -> None:
    """Write the CSR part of the chosen rows. `columns` maps a candidate to its column, or to -1.

    `out_data` arrives as ones, with room for one entry more than can occur.
    """
    end = 0
    for position in range(len(rows)):
        row = rows[position]
        values = dense[row]
        for slot in coded:
            missing = starts[slot + 1] - 1
            known = 0 <= values[slot] < missing - starts[slot]
            column = columns[starts[slot] + int(values[slot]) if known else missing]
            out_indices[end] = column
            end += column >= 0
        for slot in gappy:
            out_indices[end] = columns[starts[slot]]
            end += not abs(values[slot]) < np.inf
        for entry in range(indptr[row], indptr[row + 1]):
            known = abs(data[entry]) < np.inf
            column = columns[starts[-1] + 2 * indices[entry] + (0 if known else 1)]
            if column >= 0:
                out_indices[end] = column
                out_data[end] = data[entry] * factors[column] if known else np.float32(1)
                end += 1
        out_indptr[position + 1] = end
