"""One way in for every kind of table."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, ParseException, PySparkException
from pyspark.sql import DataFrame, SparkSession

from sparkstack.engine.files import Files, literal_glob
from sparkstack.errors import InputError
from sparkstack.job.tables.dialect import refuse_too_wide
from sparkstack.job.tables.jdbc import read_jdbc
from sparkstack.job.tables.parquet import read_parquet
from sparkstack.job.tables.places import iceberg_name, require_jars, stored_format
from sparkstack.job.tables.spec import Table, as_table
from sparkstack.job.tables.sql import quoted_table
from sparkstack.job.tables.text import read_csv, read_json

_DAMAGE = re.compile(
    "Unexpected end of input stream|gzip stream CRC failure|Malformed ORC|Could not read footer"
)
_UNREADABLE = (".xlsx", ".xls", ".ods", ".zip", ".bz2", ".xz", ".zst")


def read_table(
    spark: SparkSession,
    table: Table | str,
    *,
    types: Mapping[str, str] | None = None,
    as_text: Iterable[str] = (),
    parameters: Mapping[str, Any] | None = None,
) -> DataFrame:
    """The table's rows.

    CSV and JSON columns in `types` (Spark type names, from training) are parsed as those types, columns in
    `as_text` stay as written, and the rest get the type that all their cells fit. Other formats keep their
    own types. `parameters` are bound to a query, beside its own.
    """
    table = as_table(table)
    text_types = {**(types or {}), **dict.fromkeys((*as_text, *table.text_columns), "string")}
    try:
        if table.jdbc:
            rows = read_jdbc(spark, table)
        elif table.query:
            rows = spark.sql(table.query, args={**table.parameters, **(parameters or {})})
        elif table.table:
            require_jars(spark, table, table.format)
            rows = spark.table(quoted_table(table.table))
        else:
            rows = _read_path(spark, table, text_types)
    except (AnalysisException, ParseException) as error:
        raise InputError(f"Could not read {table}: {str(error).strip().splitlines()[0]}") from None
    except (Py4JJavaError, PySparkException) as error:
        if damage := _DAMAGE.search(str(error)):
            raise InputError(f"{table} is cut short or damaged ({damage[0]}). Copy it again.") from None
        raise
    refuse_too_wide(len(rows.columns), table)
    return rows


def _read_path(spark: SparkSession, table: Table, types: Mapping[str, str]) -> DataFrame:
    files = Files(spark)
    paths = files.matching(str(table.path))
    if not paths:
        raise InputError(f"{table} does not exist. Check the path; a catalog table is written table:NAME.")
    if paths[0].lower().endswith(_UNREADABLE):
        raise InputError(f"{table} is a workbook or an archive. Save it as CSV, plain or with gzip.")
    format_name = table.format or stored_format(files, paths[0])
    if format_name is None and files.is_folder(paths[0]):
        raise InputError(
            f"{table} holds no Parquet, CSV, ORC or JSON files. Check the path, or set `format`."
        )
    require_jars(spark, table, format_name)
    if format_name == "iceberg":
        return spark.table(iceberg_name(spark, paths[0]))
    if format_name == "delta":
        return spark.read.format("delta").load(files.qualified(paths[0]))
    if format_name == "parquet":
        return read_parquet(spark, paths)
    if format_name == "orc":
        return spark.read.orc([literal_glob(path) for path in paths])
    return (read_json if format_name == "json" else read_csv)(spark, table, paths, types)
