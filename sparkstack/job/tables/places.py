"""Where a table lies, what format it has, and whether two tables share a place."""

from __future__ import annotations

import hashlib
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from typing import get_args

from pyspark.errors import AnalysisException, ParseException
from pyspark.sql import SparkSession

from sparkstack.engine.columns import quoted
from sparkstack.engine.files import Files, has_class
from sparkstack.errors import InputError
from sparkstack.job.tables.spec import Format, Table, as_table, format_of_name, spark_properties
from sparkstack.job.tables.sql import quoted_table

_MAGIC: dict[bytes, Format] = {b"PAR1": "parquet", b"ORC\n": "orc", b"ORC\x11": "orc"}
_PROVIDERS = {"delta": "io.delta.tables.DeltaTable", "iceberg": "org.apache.iceberg.spark.SparkCatalog"}


def stored_format(files: Files, path: str) -> Format | None:
    """The format of what lies at `path`, by its contents; None if that is not evident."""
    if files.exists(f"{path}/_delta_log"):
        return "delta"
    if files.exists(f"{path}/metadata/version-hint.text"):
        return "iceberg"
    for file in files.data_files(path):
        head = files.read(file, 4)
        return _MAGIC.get(head) or format_of_name(file)
    return None


def iceberg_name(spark: SparkSession, path: str) -> str:
    """A catalog name for the Iceberg table in a folder, since Spark creates tables only by name."""
    parent, name = posixpath.split(Files(spark).qualified(path))
    catalog = "sparkstack_" + hashlib.sha256(parent.encode()).hexdigest()[:12]
    spark.conf.set(f"spark.sql.catalog.{catalog}", _PROVIDERS["iceberg"])
    for key, value in {"type": "hadoop", "warehouse": parent, "cache-enabled": "false"}.items():
        spark.conf.set(f"spark.sql.catalog.{catalog}.{key}", value)
    return f"{catalog}.{quoted(name)}"


def require_jars(spark: SparkSession, table: Table, format_name: str | None) -> None:
    if format_name in _PROVIDERS and not has_class(spark, _PROVIDERS[format_name]):
        needed = spark_properties([table.model_copy(update={"format": format_name})])
        flags = " ".join(f"--conf {name}={value}" for name, value in needed.items())
        raise InputError(
            f"{table} is a {format_name} table, and Spark was started without its jars. "
            f"Set `format: {format_name}` or, under spark-submit, pass {flags}"
        )


def described(spark: SparkSession, name: str) -> dict[str, str]:
    """What the catalog knows about a table, such as its `Location` and `Provider`."""
    rows = spark.sql(f"DESCRIBE TABLE EXTENDED {name}").collect()
    headings = [row[0] for row in rows]
    start = next((at for at, text in enumerate(headings) if text.startswith("# Detailed")), len(rows))
    # The first of each key counts: a partition's details are followed by its table's.
    return {row[0]: row[1] for row in reversed(rows[start:])}


def refuse_overlap(spark: SparkSession, output: Table | str, inputs: Iterable[Table | str | None]) -> None:
    """Refuse an output that is an input, lies inside one or holds one, however each is spelled."""
    output = as_table(output)
    targets = _places(spark, output)
    for source in (as_table(table) for table in inputs if table is not None):
        places = _places(spark, source)
        if any(_within(one, other) or _within(other, one) for one in targets for other in places):
            raise InputError(
                f"The output {output} overlaps {source}, which this job needs. Write somewhere else."
            )


def _within(inner: str, outer: str) -> bool:
    return f"{inner.rstrip('/')}/".startswith(f"{outer.rstrip('/')}/")


def _places(spark: SparkSession, table: Table) -> list[str]:
    files = Files(spark)
    if table.path:
        return [files.qualified(path) for path in files.matching(table.path) or [table.path]]
    if table.table and not table.jdbc:
        name = quoted_table(table.table)
        if not spark.catalog.tableExists(name):
            return []
        if location := described(spark, name).get("Location"):
            return [files.qualified(location)]
        return [files.qualified(file) for file in spark.table(name).inputFiles()]
    if table.query:
        with suppress(AnalysisException, ParseException):  # reading it will say what is wrong
            return [place for source in _tables_in(spark, table) for place in _places(spark, source)]
    return []


def _tables_in(spark: SparkSession, query: Table) -> Iterator[Table]:
    """From Spark's parse of the query, which runs nothing. A refresh's days make no difference to it."""
    parameters = dict.fromkeys(("start", "date"), date.today()) | query.parameters
    plans = spark.sql(f"EXPLAIN EXTENDED {query.query}", args=parameters).collect()[0][0]
    for found in re.findall(r"'UnresolvedRelation \[(.*?)\], \[", plans):
        parts = found.split(", ")
        if len(parts) == 2 and parts[0].lower() in get_args(Format) and "/" in parts[1]:
            yield Table(path=parts[1])  # as in FROM parquet.`/data/clicks`
        else:
            yield Table(table=".".join(map(quoted, parts)))
