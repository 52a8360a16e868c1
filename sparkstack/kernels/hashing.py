"""Seeded 64-bit hashes that are the same on every machine."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


def mix(values: np.ndarray, seed: int = 0) -> np.ndarray:
    """Scramble integers with the SplitMix64 finaliser."""
    mixed = values.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def uniform(values: np.ndarray, seed: int = 0) -> np.ndarray:
    """A number in [0, 1) for each integer; equal integers get equal numbers."""
    return (mix(values, seed) >> np.uint64(11)) / 2.0**53


def hash_rows(dense: np.ndarray, sparse: csr_matrix | None, *per_row: np.ndarray) -> np.ndarray:
    """A hash of each row of a float32 matrix in two parts, and of further columns."""
    bits = np.where(np.isnan(dense), np.float32("nan"), dense + np.float32(0)).view(
        np.uint32
    )  # one NaN, one zero
    hashed = mix(np.einsum("ij,j->i", bits, mix(np.arange(dense.shape[1])) | np.uint64(1), dtype=np.uint64))
    if sparse is not None:
        entries = mix(sparse.indices.astype(np.uint64) << np.uint64(32) | sparse.data.view(np.uint32))
        totals = np.concatenate([np.zeros(1, np.uint64), np.cumsum(entries)])
        hashed = mix(hashed + np.diff(totals[sparse.indptr]))
    for column in per_row:
        hashed = mix(hashed + column.view(f"u{column.itemsize}"))
    return hashed
