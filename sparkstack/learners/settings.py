"""Checks on the settings of learners and steps, made when they are constructed."""

from __future__ import annotations

import math
from numbers import Integral, Real

from sparkstack.errors import InputError


def require_number(
    owner: object, name: str, value: object, low: float, high: float = math.inf, whole: bool = False
) -> None:
    numeric = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (numeric and low <= value <= high):  # type: ignore[operator]
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        kind = "whole number" if whole else "number"
        raise InputError(f"{type(owner).__name__}: {name} is {value!r}. Give a {kind} {bounds}.")


def require_classes(owner: object, task: str) -> None:
    if task == "regression":
        raise InputError(
            f"{type(owner).__name__} predicts classes, but the task is regression. "
            "Use ElasticNet, or set the task to binary or multiclass."
        )
