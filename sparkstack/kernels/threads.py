"""Threads that do not change results: BLAS stays on one, and whole chunks of rows are shared out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


@cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401  SciPy has a BLAS of its own, which must be loaded to be found.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def serial_blas() -> AbstractContextManager[Any]:
    return _controller().limit(limits=1, user_api="blas")


def map_in_order(function: Callable[[T], R], items: Sequence[T], threads: int) -> Iterator[R]:
    with serial_blas():
        if threads == 1 or len(items) == 1:
            yield from map(function, items)
        else:
            with ThreadPoolExecutor(threads) as pool:
                yield from pool.map(function, items)
