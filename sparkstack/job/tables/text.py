"""CSV and JSON Lines: Spark reads every cell as text, checks every row, and only then types the columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from sparkstack.engine.columns import quoted
from sparkstack.engine.files import Files, literal_glob
from sparkstack.errors import InputError
from sparkstack.job.tables.cells import count_shapes, parse_cells
from sparkstack.job.tables.dialect import HEAD_BYTES, Dialect, refuse_too_wide, sniff, undecodable
from sparkstack.job.tables.spec import MAX_COLUMNS, Table

_BAD_ROW = "_sparkstack_bad_row"
_JAVA_ENCODINGS = {"cp932": "windows-31j", "utf-16-le": "utf-16le", "utf-16-be": "utf-16be"}
_MOMENT_SHAPES = ("ymd", "named", "dmy", "mdy", "marker")


def read_csv(spark: SparkSession, table: Table, paths: Sequence[str], types: Mapping[str, str]) -> DataFrame:
    """`paths` are what Spark is to load, and `types` has "string" for the columns to keep verbatim."""
    dialect = _shared_dialect(spark, table, paths)
    rows = _csv_rows(spark, table, paths, dialect)
    names = [name for name in dialect.names if types.get(name) != "string"]
    # Spark notices a row of the wrong length only when it parses all of the row's cells.
    counts = count_shapes(_with_fault(rows, dialect, table), [*names, _BAD_ROW])
    if counts.pop(_BAD_ROW):
        raise _fault(rows, dialect, table)
    # A separator at the end of each line makes a column with no name and no values.
    nameless = {f"_c{position}" for position in range(len(dialect.names))} - set(types)
    padding = {name for name in counts if name in nameless and not counts[name]}
    filled = {name: shapes for name, shapes in counts.items() if name not in padding}
    return parse_cells(rows.drop(_BAD_ROW, *padding), filled, types, table)


def read_json(spark: SparkSession, table: Table, paths: Sequence[str], types: Mapping[str, str]) -> DataFrame:
    _scan_lines(spark, table, paths)
    reader = spark.read.option("columnNameOfCorruptRecord", _BAD_ROW)
    found = reader.json(_globs(paths)).schema
    refuse_too_wide(len(found), table)
    if _BAD_ROW in found.names or not found.names:
        raise InputError(f"{table} is not JSON Lines. Each line must be one whole JSON object.")
    fields = [StructField(field.name, StringType()) if field.name in types else field for field in found]
    cells = spark.read.schema(StructType(fields)).json(_globs(paths), mode="FAILFAST")
    names = [field.name for field in fields if field.dataType == StringType()]
    counts = count_shapes(cells, [name for name in names if types.get(name) != "string"])
    # JSON has numbers and booleans of its own, so a string stays one unless it is a date.
    parsed = {
        name: shapes
        for name, shapes in counts.items()
        if name in types or all(shape.startswith(_MOMENT_SHAPES) for shape in shapes)
    }
    return parse_cells(cells, parsed, types, table.model_copy(update={"decimal": table.decimal or "."}))


def _shared_dialect(spark: SparkSession, table: Table, paths: Sequence[str]) -> Dialect:
    files = Files(spark)
    parts = [part for path in paths for part in files.data_files(path)]
    if not parts:
        raise InputError(f"{table} is empty. It needs a row of names and rows of values.")
    head = files.read(parts[0], HEAD_BYTES)
    dialect = sniff(head, parts[0], table)
    if len(parts) > 1 and dialect.title_rows:
        raise InputError(f"{parts[0]} has a title above its header. Remove it, or read that file alone.")
    header = head.partition(b"\n")[0] + b"\n"
    for part in parts[1:]:
        is_alike = not part.endswith(".gz") and files.read(part, len(header)) == header
        if not is_alike and not _same_layout(sniff(files.read(part, HEAD_BYTES), part, table), dialect):
            raise InputError(f"{part} and {parts[0]} have different headers. Give all files the same one.")
    return dialect


def _same_layout(one: Dialect, other: Dialect) -> bool:
    return (one.names, one.separator, one.title_rows) == (other.names, other.separator, other.title_rows)


def _scan_lines(spark: SparkSession, table: Table, paths: Sequence[str]) -> bool:
    """Refuse bytes that are not UTF-8, and tell whether any line leaves a quote open."""
    is_invalid = "encode(value, 'UTF-8') != CAST(value AS binary)"
    is_open = """contains(value, '"') AND octet_length(replace(value, '"')) % 2 != octet_length(value) % 2"""
    [(invalid, is_open_anywhere)] = (
        spark.read.text(_globs(paths)).selectExpr(f"any({is_invalid})", f"any({is_open})").collect()
    )
    if invalid:
        raise undecodable(table, "utf-8")
    return bool(is_open_anywhere)


def _csv_rows(spark: SparkSession, table: Table, paths: Sequence[str], dialect: Dialect) -> DataFrame:
    is_utf8 = table.encoding == "utf-8"
    if not is_utf8:
        spark.conf.set("spark.sql.legacy.javaCharsets", "true")  # Spark 4 otherwise knows only a few
    has_line_breaks = not is_utf8 or _scan_lines(spark, table, paths) or dialect.escape == "\\"
    options: dict[str, Any] = {
        "sep": dialect.separator,
        "escape": dialect.escape,
        "encoding": _JAVA_ENCODINGS.get(table.encoding, table.encoding),
        # One task reads each such file from its start, so a title's rows come first.
        "multiLine": has_line_breaks or dialect.title_lines > 0,
        "header": dialect.title_lines == 0,
        "ignoreLeadingWhiteSpace": True,
        "ignoreTrailingWhiteSpace": True,
        "maxColumns": 100 * MAX_COLUMNS,
        "columnNameOfCorruptRecord": _BAD_ROW,
    }
    schema = StructType([StructField(name, StringType()) for name in (*dialect.names, _BAD_ROW)])
    rows = spark.read.schema(schema).options(**options).csv(_globs(paths))
    if dialect.title_lines:
        rows = rows.where(F.monotonically_increasing_id() > dialect.title_rows)
    rows = rows.where(f"coalesce({', '.join(map(quoted, dialect.names))}) IS NOT NULL")
    return (
        rows.replace(list(table.missing), None, list(map(quoted, dialect.names))) if table.missing else rows
    )


def _with_fault(rows: DataFrame, dialect: Dialect, table: Table) -> DataFrame:
    if table.encoding == "utf-8":
        return rows
    line = f"concat_ws('', {', '.join(map(quoted, dialect.names))})"
    return rows.withColumn(_BAD_ROW, F.expr(rf"IF(contains({line}, '\ufffd'), '\ufffd', {_BAD_ROW})"))


def _fault(rows: DataFrame, dialect: Dialect, table: Table) -> InputError:
    line = _with_fault(rows, dialect, table).where(F.col(_BAD_ROW).isNotNull()).head(1)[0][_BAD_ROW]
    if line == "\ufffd":
        return undecodable(table, table.encoding)
    return InputError(
        f"A row of {table} does not have the header's {len(dialect.names)} cells: {line.strip()[:120]!r}. "
        f"Correct or remove it, and put quotes around cells that hold {dialect.separator!r}."
    )


def _globs(paths: Sequence[str]) -> list[str]:
    return [literal_glob(path) for path in paths]
