"""Losses of a model's raw outputs, and the links from those outputs to predictions.

A loss takes (rows, outputs) margins and (rows,) labels. It returns each row's loss, and its first and second
derivatives by each margin.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

Derivatives = tuple[np.ndarray, np.ndarray, np.ndarray]
Loss = Callable[[np.ndarray, np.ndarray], Derivatives]


def squared(margins: np.ndarray, labels: np.ndarray, epsilon: float = 0.0) -> Derivatives:
    """Half the square of the error beyond `epsilon`."""
    errors = margins - labels[:, None]
    if epsilon:
        errors -= np.clip(errors, -epsilon, epsilon)
    return 0.5 * errors[:, 0] ** 2, errors, np.ones_like(errors)


def logistic(margins: np.ndarray, labels: np.ndarray) -> Derivatives:
    signs = 1 - 2 * labels[:, None]
    wrongness = signs * margins
    odds = np.exp(-np.minimum(np.abs(margins), 60))
    likelier = 1 / (1 + odds)
    losses = np.maximum(wrongness, 0) - np.log(likelier)
    slopes = signs * likelier * np.maximum(odds, wrongness > 0)
    return losses[:, 0], slopes, odds * likelier * likelier


def multinomial(margins: np.ndarray, labels: np.ndarray) -> Derivatives:
    own = np.arange(len(labels)), labels.astype(np.int64)
    shifted = margins - margins.max(axis=1, keepdims=True)
    slopes = np.exp(np.maximum(shifted, -40))  # smaller values would become denormal, which is slow
    totals = slopes.sum(axis=1, keepdims=True)
    slopes /= totals
    curvatures = slopes * (1 - slopes)
    slopes[own] -= 1
    return np.log(totals[:, 0]) - shifted[own], slopes, curvatures


def squared_hinge(margins: np.ndarray, labels: np.ndarray) -> Derivatives:
    """One class against the rest; a single output stands for class 1."""
    classes = np.arange(margins.shape[1]) if margins.shape[1] > 1 else 1
    signs = 2 * (labels[:, None] == classes).astype(margins.dtype) - 1
    shortfalls = np.maximum(1 - signs * margins, 0)
    return (shortfalls**2).sum(axis=1), -2 * signs * shortfalls, 2 * np.sign(shortfalls)


LOSSES: dict[str, Loss] = {"regression": squared, "binary": logistic, "multiclass": multinomial}


def link(task: str, margins: np.ndarray) -> np.ndarray:
    """Predictions, in the shape that `Model.predict` returns."""
    from scipy.special import expit, softmax

    if task == "multiclass":
        return softmax(margins, axis=1)
    return expit(margins[:, 0]) if task == "binary" else margins[:, 0]
