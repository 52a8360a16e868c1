"""Samples that need no random numbers."""

from __future__ import annotations

import numpy as np


def systematic_sample(masses: np.ndarray, draws: int) -> tuple[np.ndarray, float]:
    """Row numbers at even steps of mass, so heavy rows repeat, and the mass that each draw stands for."""
    running = np.cumsum(masses, dtype=np.float64)
    share = running[-1] / draws
    return np.searchsorted(running, (np.arange(draws) + 0.5) * share), share
