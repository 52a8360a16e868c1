"""Columns of categories as codes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkstack.errors import InputError
from sparkstack.serving.values import as_text, is_number, is_text, is_time
from sparkstack.serving.vectors import is_list, list_lengths


def require_categories(types: Mapping[str, pa.DataType], names: Iterable[str]) -> None:
    """Columns of unknown type pass."""
    for name in names:
        kind = types.get(name, pa.null())
        if not any(check(kind) for check in (is_text, is_number, is_time, pa.types.is_null)):
            raise InputError(
                f"Column {name!r} is {kind}, which is not one category per row. "
                "Use text, numbers, booleans or dates."
            )


def coded(array: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Each row's place among the distinct values, or -1 for null and NaN; and those values as text."""
    encoded = pc.dictionary_encode(array, null_encoding="encode")
    texts = pc.dictionary_encode(as_text(encoded.dictionary))  # 0.0 and -0.0 are one key
    return texts.indices.fill_null(-1).to_numpy()[encoded.indices.to_numpy()], texts.dictionary


def items(array: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The values of a scalar or array column, and the row of each."""
    if is_list(array.type):
        return array.flatten(), np.repeat(np.arange(len(array)), list_lengths(array))
    return array, np.arange(len(array))
