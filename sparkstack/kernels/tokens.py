"""64-bit hashes of words, characters and their n-grams. Saved models depend on these exact values."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from sparkstack.kernels.hashing import mix
from sparkstack.kernels.jit import jit


class Tokens(NamedTuple):
    hashes: np.ndarray
    rows: np.ndarray  # ascending


@jit()
def hash_spans(points: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """FNV-1a over the code points of each span."""
    hashes = np.empty(len(starts), np.uint64)
    for span in range(len(starts)):
        state = np.uint64(0xCBF29CE484222325)
        for place in range(starts[span], ends[span]):
            state = (state ^ np.uint64(points[place])) * np.uint64(0x100000001B3)
        hashes[span] = state
    return hashes


def characters(points: np.ndarray, bounds: np.ndarray) -> Tokens:
    """Row r's text is `points[bounds[r]:bounds[r + 1]]`."""
    return Tokens(mix(points), np.repeat(np.arange(len(bounds) - 1), np.diff(bounds)))


def words(points: np.ndarray, bounds: np.ndarray) -> Tokens:
    """Runs of letters, marks and digits, in any script."""
    in_words = np.bincount(points) > 0
    present = np.flatnonzero(in_words)
    in_words[present] = list(map(_is_in_words, present.tolist()))
    inside = in_words[points]
    continues = np.zeros(len(points) + 1, bool)  # whether a point carries on the word before it
    continues[1:-1] = inside[1:] & inside[:-1]
    continues[bounds] = False
    starts, ends = np.flatnonzero(inside & ~continues[:-1]), np.flatnonzero(inside & ~continues[1:]) + 1
    rows = np.repeat(np.arange(len(bounds) - 1), np.diff(np.searchsorted(starts, bounds)))
    return Tokens(mix(hash_spans(points, starts, ends)), rows)


@cache
def _is_in_words(point: int) -> bool:
    return unicodedata.category(chr(point))[0] in "LMN"


def ngrams(tokens: Tokens, shortest: int, longest: int) -> Iterator[Tokens]:
    """Runs of each length that stay within one row."""
    hashes = tokens.hashes
    for length in range(1, longest + 1):
        if length > 1:
            hashes = mix(hashes[:-1] * np.uint64(3) + tokens.hashes[length - 1 :])
        if length >= shortest:
            rows = tokens.rows[length - 1 :]
            whole = tokens.rows[: len(rows)] == rows
            yield Tokens(hashes[whole], rows[whole])
