"""The layout of a CSV file, from DuckDB's sniffer on its head. Needs no Spark."""

from __future__ import annotations

import codecs
import csv
import io
import itertools
import tempfile
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sparkstack.errors import InputError
from sparkstack.job.tables.spec import MAX_COLUMNS, Table

HEAD_BYTES = 1 << 20


@dataclass(frozen=True)
class Dialect:
    separator: str
    escape: str  # what stands before a quote inside quotes: a second quote, or a backslash
    names: tuple[str, ...]  # trimmed; a nameless column is `_c` and its position, as in Spark
    title_rows: int  # rows above the header that are not empty lines
    title_lines: int  # lines above the header, empty ones included


class _Guess(NamedTuple):
    separator: str
    escape: str
    skipped: int
    names: list[str]


def sniff_file(table: Table) -> Dialect:
    """The dialect of a local file."""
    path = str(table.path)
    with Path(path).open("rb") as file:
        return sniff(file.read(HEAD_BYTES), path, table)


def sniff(head: bytes, path: str, table: Table) -> Dialect:
    """The dialect of the file at `path`, given its first `HEAD_BYTES`."""
    text = _decode(head, path, table.encoding)
    if not text.strip():
        raise InputError(f"{path} is empty. It needs a row of names and rows of values.")
    guess = _best_guess(text, path, table)
    reader = csv.reader(
        io.StringIO(text),
        delimiter=guess.separator,
        escapechar="\\" if guess.escape == "\\" else None,
        skipinitialspace=True,
    )
    rows, lines = [], [0]
    for row in itertools.islice(reader, (table.header_row or guess.skipped) + 50):
        rows.append([cell.strip() for cell in row])
        lines.append(reader.line_num)
        if _is_header(rows, guess, table):
            break
    else:
        raise InputError(f"Found no row of names in {path}. Set `header_row` and `separator`.")
    if table.header_row is None:
        _refuse_data_above_header(rows, path)
    title_rows = sum(bool(row) for row in rows[:-1])
    return Dialect(guess.separator, guess.escape, _names(rows[-1], path), title_rows, lines[-2])


def refuse_too_wide(columns: int, source: object) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{source} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Select fewer, or pack the numbers into one array column in Parquet."
        )


def undecodable(path: object, encoding: str) -> InputError:
    return InputError(
        f"{path} is not {encoding} text. Save it as UTF-8, or name its encoding, "
        "as in {path: FILE, encoding: cp1252}."
    )


def _decode(head: bytes, path: str, encoding: str) -> str:
    """The head's whole lines."""
    is_cut = len(head) >= HEAD_BYTES
    try:
        if path.endswith(".gz"):
            head = zlib.decompressobj(wbits=31).decompress(head, HEAD_BYTES)
            is_cut = is_cut or len(head) >= HEAD_BYTES
        text = codecs.getincrementaldecoder(encoding)().decode(head, final=not is_cut)
    except zlib.error:
        raise InputError(f"{path} is not a gzip file. Correct its extension.") from None
    except UnicodeError:
        raise undecodable(path, encoding) from None
    if "\0" in text:
        raise undecodable(path, encoding)
    text = io.StringIO(text.removeprefix("\ufeff"), newline=None).read()
    return text[: text.rfind("\n") + 1 or None] if is_cut else text


def _best_guess(text: str, path: str, table: Table) -> _Guess:
    """The strict sniffer sees past a title and the lenient one past a bad row, which Spark then reports."""
    strict, lenient = (_ask_duckdb(text, table, lenient) for lenient in (False, True))
    if strict and not (lenient and any(lenient.separator in name for name in strict.names[:1])):
        return strict
    if lenient:
        return lenient
    raise InputError(f"Could not tell how {path} is laid out. Check its quotes, or set `separator`.")


def _ask_duckdb(text: str, table: Table, lenient: bool) -> _Guess | None:
    import duckdb

    options = {"ignore_errors": lenient, "delim": table.separator}
    options["skip"] = table.header_row - 1 if table.header_row else None  # type: ignore[assignment]
    given = {name: value for name, value in options.items() if value is not None}
    query = (
        "SELECT Delimiter, Escape, SkipRows, Columns FROM sniff_csv($file, header=true, all_varchar=true, "
        f"""comment='', quote='"', {", ".join(f"{name}=${name}" for name in given)})"""
    )
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as connection:
        file = Path(folder, "head.csv")
        file.write_text(text, encoding="utf-8", newline="")
        try:
            [(separator, escape, skipped, columns)] = connection.execute(
                query, {"file": str(file), **given}
            ).fetchall()
        except duckdb.InvalidInputException:
            return None
    # With one column the sniffer names any character that the file lacks.
    separator = table.separator or (separator if len(columns) > 1 else ",")
    return _Guess(separator, "\\" if escape == "\\" else '"', skipped, [column["name"] for column in columns])


def _is_header(rows: list[list[str]], guess: _Guess, table: Table) -> bool:
    if table.header_row:
        return len(rows) == table.header_row
    # A spreadsheet pads its title with separators, which the sniffer takes for a header.
    return len(rows) > guess.skipped and any(rows[-1][1:] if len(guess.names) > 1 else rows[-1])


def _refuse_data_above_header(rows: list[list[str]], path: str) -> None:
    width = len(rows[-1])
    for number, row in enumerate(rows[:-1], 1):
        if (filled := sum(map(bool, row))) > max(1, width / 2):
            raise InputError(
                f"Row {number} of {path} has {filled} cells and row {len(rows)} has {width}. Give all rows "
                f"the same number or, if row {len(rows)} holds the names, set `header_row: {len(rows)}`."
            )


def _names(header: list[str], path: str) -> tuple[str, ...]:
    refuse_too_wide(len(header), path)
    names = tuple(name or f"_c{position}" for position, name in enumerate(header))
    counts = Counter(name.lower() for name in names)
    if repeated := [name for name in names if counts[name.lower()] > 1]:
        raise InputError(
            f"{path} has several columns named {repeated[0]!r}, ignoring case. "
            "Its first row must hold a different name for each column."
        )
    return names
