"""Seeded 64-bit hashes that are the same on every machine."""

from __future__ import annotations

import numpy as np


def mix(values: np.ndarray, seed: int = 0) -> np.ndarray:
    """Scramble integers with the SplitMix64 finaliser."""
    mixed = values.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def uniform(values: np.ndarray, seed: int = 0) -> np.ndarray:
    """A number in [0, 1) for each integer; equal integers get equal numbers."""
    return (mix(values, seed) >> np.uint64(11)) / 2.0**53
