"""Parquet, including the nanosecond times that pandas writes and Spark refuses."""

from __future__ import annotations

import io
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkstack.engine.columns import quoted
from sparkstack.engine.files import Files, literal_glob
from sparkstack.errors import InputError


def read_parquet(spark: SparkSession, paths: Sequence[str]) -> DataFrame:
    files = Files(spark)
    first = next(files.data_files(paths[0]), None)
    schema = _schema(files, first) if first else []
    nanos = [field for field in schema if pa.types.is_timestamp(field.type) and field.type.unit == "ns"]
    if nanos:
        spark.conf.set("spark.sql.legacy.parquet.nanosAsLong", "true")
    rows = spark.read.parquet(*map(literal_glob, paths))
    longs = {name for name, kind in rows.dtypes if kind == "bigint"}
    return rows.withColumns({field.name: _moment(field) for field in nanos if field.name in longs})


def _schema(files: Files, path: str) -> list[pa.Field]:
    """From the footer, which ends with its own length and a mark."""
    end = files.tail(path, 8)
    if end[4:] != b"PAR1":
        raise InputError(f"{path} is not a whole Parquet file. Copy it again, or correct its extension.")
    footer = files.tail(path, int.from_bytes(end[:4], "little") + 8)
    # Arrow reports the INT96 times that Spark itself writes, and reads well, as nanoseconds unless told.
    return list(pq.ParquetFile(io.BytesIO(b"PAR1" + footer), coerce_int96_timestamp_unit="us").schema_arrow)


def _moment(field: pa.Field) -> Column:
    micros = f"({quoted(field.name)} DIV 1000)"
    if field.type.tz:
        return F.expr(f"timestamp_micros({micros})")
    return F.expr(f"TIMESTAMP_NTZ '1970-01-01 00:00:00' + INTERVAL '0.000001' SECOND * {micros}")
