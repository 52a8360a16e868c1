"""Text cells to typed columns. One pass counts the shapes of all cells, however many columns there are."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Mapping, Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkstack.engine.columns import quoted
from sparkstack.job.tables.shapes import MARKERS, NUMBER_PATTERNS, TEXT_PATTERNS, Reading, decide, not_of_type
from sparkstack.job.tables.spec import Table

_TIME = r"(?:[T ] ?\d{1,2}:\d{2}(?::\d{2}(?:\.\d+)?)?(?: ?[AaPp][Mm]| ?Z| UTC| ?[+-]\d{2}(?::?\d{2})?)?)"
_YEAR_FIRST = r"^(\d{4})[-/.年](\d{1,2})[-/.月](\d{1,2})日?"
_YEAR_LAST = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4})"
_SHORT_YEAR = r"^(\d{1,2}/\d{1,2}/|\d{2}\.\d{2}\.|\d{1,2}[- ][A-Za-z]{3}[- ])(\d{2})(?!\d)"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"((?i:{'|'.join(_MONTHS)}))[a-z]*\.?"
_DAY_THEN_NAME = rf"^(\d{{1,2}})[- ]{_MONTH}[- ](\d{{4}})"
_NAME_THEN_DAY = rf"^{_MONTH} (\d{{1,2}}),? (\d{{4}})"
_SAFE_TYPES = ("string", "double", "float", "date", "timestamp", "timestamp_ntz")  # a fitting shape parses


def count_shapes(cells: DataFrame, names: Sequence[str]) -> dict[str, dict[str, int]]:
    """For each named text column, how many cells have each shape."""
    counts = _count(cells, names, _shape(F.lit("spelled")))
    # The rules for dates in other spellings than ISO's are slow to compile, and few files need them.
    if spelled := [name for name in names if "spelled" in counts[name]]:
        counts |= _count(cells, spelled, _shape(_spelled_shape()))
    return counts


def parse_cells(
    cells: DataFrame, counts: Mapping[str, Mapping[str, int]], types: Mapping[str, str], table: Table
) -> DataFrame:
    """`cells` with the counted columns parsed. No value turns into a null unless it spells one."""
    readings = decide(counts, types, table, functools.partial(_example, cells))
    parsed = {name: _parsed(name, reading) for name, reading in readings.items()}
    doubtful = {name: parsed[name] for name in readings if name in types and _may_fail(readings[name])}
    _refuse_unparsed(cells, doubtful, types, table)
    return cells.selectExpr(
        *(f"{parsed.get(name, quoted(name))} AS {quoted(name)}" for name in cells.columns)
    )


def _count(cells: DataFrame, names: Sequence[str], shape: Column) -> dict[str, dict[str, int]]:
    counts: dict[str, dict[str, int]] = {name: {} for name in names}
    if names:
        stacked = _stacked(cells, [quoted(name) for name in names])
        for position, found, count in stacked.groupBy("pos", shape.alias("shape")).count().collect():
            counts[names[position]][found] = count
    return counts


def _stacked(cells: DataFrame, expressions: Sequence[str]) -> DataFrame:
    """One row per filled cell, so that the plan holds the rules once and not once per column."""
    return cells.selectExpr(f"posexplode(array({', '.join(expressions)})) AS (pos, cell)").where("cell != ''")


def _example(cells: DataFrame, name: str, shapes: Collection[str]) -> str:
    shape = _shape(_spelled_shape())
    return _stacked(cells, [quoted(name)]).where(shape.isin(*shapes)).head(1)[0].cell[:80]


def _shape(spelled: Column) -> Column:
    cell = F.col("cell")
    whole = F.when(F.expr("length(cell) < 19 OR try_cast(cell AS bigint) IS NOT NULL"), "whole")
    is_iso = F.expr("cell RLIKE '^[0-9]{4}-' AND try_cast(cell AS timestamp) IS NOT NULL")
    moment = F.when(is_iso, F.when(cell.contains(":"), "ymd+time").otherwise("ymd")).otherwise(spelled)
    days = "|".join((_YEAR_FIRST, _YEAR_LAST, _SHORT_YEAR, _DAY_THEN_NAME, _NAME_THEN_DAY))
    shapes = {"whole": whole.otherwise("huge"), "moment": moment}
    patterns = {
        **{shape: rf"[-+\u2212]?(?:{pattern})" for shape, pattern in NUMBER_PATTERNS.items()},
        "marker": "|".join(map(re.escape, MARKERS)),
        "boolean": "(?i:true|false)",
        "moment": f"(?:{days}){_TIME}?",
        **TEXT_PATTERNS,
    }
    tests = [(rf"^(?:{pattern})\z", shapes.get(shape, shape)) for shape, pattern in patterns.items()]
    # Words and hex ids leave right after plain numbers, which spares them all the other patterns.
    lettered = "|".join(patterns[shape] for shape in ("marker", "boolean", "scientific", "total"))
    tests.insert(2, (rf"^(?:\d++[a-df]\w*+\z|(?=\p{{L}})(?!(?:{lettered})\z|{_NAME_THEN_DAY}))", "text"))
    found = F.when(cell.rlike(tests[0][0]), tests[0][1])
    for pattern, shape in tests[1:]:
        found = found.when(cell.rlike(pattern), shape)
    return found.otherwise("text")


def _spelled_shape() -> Column:
    def parses(order: str) -> Column:
        return F.expr(f"try_cast({_iso('cell', order)} AS timestamp) IS NOT NULL")

    cell = F.col("cell")
    day = (
        F.when(cell.rlike(r"^\d{4}|[A-Za-z]{3}.*\d"), F.when(parses("dmy"), "named"))
        .when(parses("dmy"), F.when(parses("mdy") & ~cell.contains("."), "dmy_or_mdy").otherwise("dmy"))
        .when(parses("mdy"), "mdy")
    )
    return F.coalesce(F.concat(day, F.when(cell.contains(":"), "+time").otherwise("")), F.lit("text"))


def _replace(text: str, pattern: str, replacement: str) -> str:
    return f"regexp_replace({text}, r'{pattern}', '{replacement}')"


def _iso(text: str, order: str) -> str:
    """SQL that respells a date, and any time after it, the way that Spark casts."""
    rules = [
        (_SHORT_YEAR.replace(r"(\d{2})(?!", r"(69|[7-9]\d)(?!"), "$119$2"),  # the POSIX pivot
        (_SHORT_YEAR, "$120$2"),
        (_YEAR_FIRST, "$1-$2-$3"),
        (_YEAR_LAST, "$3-$2-$1" if order == "dmy" else "$3-$1-$2"),
        (_DAY_THEN_NAME, "$3-$2-$1"),
        (_NAME_THEN_DAY, "$3-$1-$2"),
        *((f"(?i)-{month}-", f"-{number}-") for number, month in enumerate(_MONTHS, 1)),
        (r"([T ]) ?(\d{1,2}:\d{2})(?![:\d])", "$1$2:00"),
        *((rf"(?i) 0?{hour}(:[\d:.]+) ?pm", f" {hour + 12}$1") for hour in range(1, 12)),
        (r"(?i) 12(:[\d:.]+) ?am", " 0$1"),
        (r"(?i) ?[ap]m", ""),
    ]
    return functools.reduce(lambda inner, rule: _replace(inner, *rule), rules, text)


def _parsed(name: str, reading: Reading) -> str:
    """SQL for the column's typed values. Text, not Column calls, each of which is a trip to the JVM."""
    text, kind = quoted(name), reading.type
    if kind == "string":
        return text
    if kind.startswith(("array", "map", "struct")):
        return f"from_json({text}, {_literal(kind)})"
    if kind == "date" or kind.startswith("timestamp"):
        is_iso = reading.shapes <= {"ymd", "ymd+time"}
        return f"try_cast({text if is_iso else _iso(text, reading.date_order)} AS {kind})"
    if kind not in ("boolean", "binary"):
        text = _plain_number(text, reading)
    return f"try_cast({text} AS {kind})"


def _plain_number(text: str, reading: Reading) -> str:
    if reading.decimal == "." and reading.shapes <= {"whole", "point", "group_or_point", "scientific"}:
        text = rf"replace({text}, '\u2212', '-')"  # several times faster than translate
    else:
        groups = ("," if reading.decimal == "." else ".") + r" \'\u00a0\u202f\u2019"
        text = rf"translate({text}, '{reading.decimal}\u2212{groups}', '.-')"
    if reading.type.endswith("int"):  # pandas writes 7.0 for 7 when a column has gaps
        return text if reading.shapes <= {"whole"} else _replace(text, r"\.0*$", "")
    return f"nanvl(try_cast({text} AS double), NULL)" if reading.type in ("double", "float") else text


def _literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def _may_fail(reading: Reading) -> bool:
    is_plain = (reading.type, *reading.shapes) in (("bigint", "whole"), ("boolean", "boolean"))
    return bool(reading.shapes) and reading.type not in _SAFE_TYPES and not is_plain


def _refuse_unparsed(
    cells: DataFrame, parsed: Mapping[str, str], types: Mapping[str, str], table: Table
) -> None:
    if not parsed:
        return
    failures = [f"IF({expression} IS NULL, {quoted(name)}, NULL)" for name, expression in parsed.items()]
    for position, cell in _stacked(cells, failures).where(~F.col("cell").isin(*MARKERS)).head(1):
        name = list(parsed)[position]
        raise not_of_type(table, name, cell[:80], types[name])
