"""pandas columns to the Arrow arrays that Spark would have sent, and scorers' outputs back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkstack.errors import InputError
from sparkstack.serving.hashed import HashedCategories
from sparkstack.serving.job_model import JobInputs, parsed
from sparkstack.serving.lookups import Lookups
from sparkstack.serving.scorer import Columns, Output, Scorer
from sparkstack.serving.values import in_utc, is_number, is_text, is_time
from sparkstack.serving.vectors import VECTOR, to_dense

if TYPE_CHECKING:
    import pandas as pd

WIDEST_ARRAY = 10_000  # a wider sparse vector is given as its indices and values
_FEW_ROWS = 16
_EMPTY_LISTS = pa.list_(pa.null())
_SPARK_TYPES = {"tinyint": "int8", "smallint": "int16", "int": "int32", "bigint": "int64", "date": "date32"}


@dataclass
class Expected:
    """What training knew of a column, to undo or refuse what pandas does to types."""

    name: str
    type: pa.DataType | None = None
    is_category: bool = False
    zone: str = "UTC"  # of times that name none

    def conformed(self, array: pa.Array) -> pa.Array:
        if pa.types.is_timestamp(array.type) and not array.type.tz:
            array = in_utc(array, self.zone)
        if array.type == self.type:
            return array
        if array.null_count == len(array):  # pandas takes a column of gaps for floats
            return pa.nulls(len(array), self.type)
        if self.type is not None:
            array = self._as_trained(array, self.type)
        if self.is_category and is_number(array.type):
            self._refuse_lost_digits(array)
        return array

    def _as_trained(self, array: pa.Array, kind: pa.DataType) -> pa.Array:
        if is_text(array.type) and (is_number(kind) or is_time(kind)):
            return parsed(array, kind, self.name, self.zone)
        alike = (is_time(kind) and is_time(array.type)) or (kind == pa.float32() and is_number(array.type))
        if self.is_category and (alike or (kind == pa.bool_() and is_number(array.type))):
            return array.cast(kind, safe=False)  # keys are text, which depends on the type
        return array

    def _refuse_lost_digits(self, array: pa.Array) -> None:
        if pa.types.is_floating(array.type) and not (self.type and pa.types.is_floating(self.type)):
            exact = 2.0 ** (np.finfo(array.type.to_pandas_dtype()).nmant + 1)
            if pc.max(pc.abs(array.cast(pa.float64()))).as_py() >= exact:
                raise InputError(
                    f"Column {self.name!r} holds ids too large for {array.type}, which has lost their last "
                    "digits. Read it with dtype='Int64', or as text."
                )


def _vector_fields(vector: Any) -> dict[str, Any] | None:
    """Spark's own vector objects, as `toPandas` gives them."""
    if hasattr(vector, "indices"):
        return {"type": 0, "size": vector.size, "indices": vector.indices, "values": vector.values}
    return {"type": 1, "values": vector.toArray()} if hasattr(vector, "toArray") else None


def _converted(name: str, values: np.ndarray | pd.Series) -> pa.Array:
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        if not any(hasattr(value, "toArray") for value in values):
            raise InputError(f"Column {name!r} cannot be read: {error}. Give it one type.") from None
        array = pa.array(map(_vector_fields, values), VECTOR)
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        return array.dictionary_decode()
    if pa.types.is_struct(array.type) and {part.name for part in array.type} == {
        part.name for part in VECTOR
    }:
        return pa.array(array.to_pylist(), VECTOR)  # as pandas reads a vector from Parquet
    return array.cast(pa.list_(pa.string())) if array.type == _EMPTY_LISTS else array


def arrow_columns(frame: pd.DataFrame, wanted: list[Expected]) -> Columns:
    ready = _from_cells(frame, {column.name for column in wanted}) if len(frame) <= _FEW_ROWS else {}
    for name in (column.name for column in wanted if column.name not in ready):
        ready[name] = _converted(name, frame[name])
    return {column.name: column.conformed(ready[column.name]) for column in wanted}


def _from_cells(frame: pd.DataFrame, names: set[str]) -> Columns:
    """The columns of NumPy numbers or objects. For a few rows, a Series of each would take longer than the trees."""
    cells, rows, headers = frame.to_numpy(object).T, len(frame), frame.columns.tolist()
    arrays, places_by_dtype = {}, defaultdict(list)
    for place, (name, dtype) in enumerate(zip(headers, frame.dtypes.tolist(), strict=True)):
        if name in names and isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            places_by_dtype[dtype].append(place)
        elif name in names and dtype == "object":
            arrays[name] = _converted(name, cells[place])
    for dtype, places in places_by_dtype.items():
        joined = pa.array(cells[places].astype(dtype).ravel(), from_pandas=True)
        arrays |= {headers[place]: joined.slice(number * rows, rows) for number, place in enumerate(places)}
    return arrays


def expectations(scorers: list[Scorer], names: Iterable[str]) -> list[Expected]:
    expected = {name: Expected(name) for name in names}
    for name, type_name, is_category in (fact for scorer in scorers for fact in _facts(scorer)):
        if column := expected.get(name):
            column.type = column.type or _arrow_type(type_name)
            column.is_category |= is_category
    if isinstance(job := scorers[0], JobInputs):
        for column in expected.values():
            column.zone = job.zone if job.types.get(column.name) == "timestamp" else "UTC"
    return list(expected.values())


def _facts(scorer: Scorer) -> Iterator[tuple[str, str, bool]]:
    """Columns' names, training types and whether they are categories, as far as the scorer kept them."""
    for part in getattr(scorer, "parts", []):
        yield from _facts(part)
    if isinstance(scorer, JobInputs):
        yield from ((name, kind, False) for name, kind in scorer.types.items())
    if isinstance(scorer, HashedCategories):
        yield from ((name, "", True) for name in scorer.columns)
    if isinstance(scorer, Lookups):
        yield from ((name, kind, True) for name, kind in scorer.types.items())
    if layout := getattr(scorer, "layout", None):
        for column in layout.inputs:
            yield column.name, column.type, column.role == "category"


def _arrow_type(name: str) -> pa.DataType | None:
    """From Spark's name. None for decimals and nested types, which are taken as they come."""
    with suppress(ValueError):
        return (
            pa.timestamp("us")
            if name.startswith("timestamp")
            else pa.type_for_alias(_SPARK_TYPES.get(name, name))
        )
    return None


def pandas_columns(output: Output, array: pa.Array) -> dict[str, np.ndarray]:
    """A vector becomes a column of arrays, as `score` writes it."""
    if array.type != VECTOR:
        if (array.null_count and pa.types.is_integer(array.type)) or is_text(array.type):
            return {output.name: array.to_pandas(integer_object_nulls=True).to_numpy()}
        return {output.name: array.to_numpy(zero_copy_only=False, writable=True)}
    if output.slots is None and output.width > WIDEST_ARRAY:
        parts = {f"{output.name}_{part}": array.field(part) for part in ("indices", "values")}
        return {name: part.to_numpy(zero_copy_only=False) for name, part in parts.items()}
    rows = np.fromiter(to_dense(array, output.width, output.name).copy(), object, len(array))
    rows[array.is_null().to_numpy(zero_copy_only=False)] = None
    return {output.name: rows}
