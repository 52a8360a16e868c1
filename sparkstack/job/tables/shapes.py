"""Which type a text column has, given how many of its cells have each shape. Needs no Spark."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from sparkstack.errors import InputError
from sparkstack.job.tables.spec import Table

log = logging.getLogger(__name__)

# Missing among numbers, dates and booleans. Among text they are values: NA is Namibia.
MARKERS = (
    "NA",
    "N/A",
    "n/a",
    "na",
    "#N/A",
    "<NA>",
    "NaN",
    "nan",
    "NaT",
    "NULL",
    "null",
    "None",
    "\\N",
    "-",
    "?",
)

_WHOLE = r"(?:0|[1-9]\d*)"
_LEAD = r"[1-9]\d{0,2}"
_EXPONENT = r"(?:[eE][+-]?\d{1,3})?"
_SPACES = r"[ '\u00a0\u202f\u2019]"
# Java patterns. The one that matches a whole unsigned cell names its shape; the commonest come first.
NUMBER_PATTERNS = {
    "whole": _WHOLE,
    # An exponent needs a point, a sign or a one-digit mantissa, because 1234e567 is a hex id.
    "point": rf"(?!{_LEAD}\.\d{{3}}\z)(?:{_WHOLE}\.\d*|\.\d+){_EXPONENT}",
    "group_or_point": rf"{_LEAD}\.\d{{3}}",
    "groups_and_point": rf"{_LEAD}(?:(?:,|{_SPACES})\d{{3}})+\.\d+",
    "scientific": rf"\d[eE]\d{{1,2}}|{_WHOLE}[eE][+-]\d{{1,3}}|(?i:inf|infinity)",
    "group_or_comma": rf"{_LEAD},\d{{3}}",
    "comma": rf"{_WHOLE},\d+{_EXPONENT}|{_LEAD}(?:(?:\.|{_SPACES})\d{{3}})+,\d+",
    "comma_groups": rf"{_LEAD}(?:,\d{{3}})+",
    "point_groups": rf"{_LEAD}(?:\.\d{{3}}){{2}}",  # with three it could be an IP address
    "space_groups": rf"{_LEAD}(?:{_SPACES}\d{{3}})+",
}
# Text that a person would take for a number, or for the end of the rows.
TEXT_PATTERNS = {
    "accounting": r"\(\d[\d.,]*\)|\d[\d.,]*-|[-\uff0d]?[\uff10-\uff19][\uff10-\uff19\uff0c\uff0e.,]*",
    "with_unit": r"-?[$€£¥] ?-?\d[\d.,]*|-?\d[\d.,]*(?: ?[%$€£¥円]| [A-Za-z]{1,3})",
    "total": r"(?i:(?:grand )?total|summe?|合計):?",
}

_EITHER_MARK = {"whole", "scientific", "space_groups", "group_or_point", "group_or_comma"}
_PROVES = {".": {"point", "groups_and_point", "comma_groups"}, ",": {"comma", "point_groups"}}
_FITS = {mark: _EITHER_MARK | proof for mark, proof in _PROVES.items()}
_NUMBERS = _FITS["."] | _FITS[","]
_WHOLE_UNDER = {
    ".": {"whole", "space_groups", "group_or_comma", "comma_groups"},
    ",": {"whole", "space_groups", "group_or_point", "point_groups"},
}
_DAYS = {"ymd", "named", "dmy", "mdy", "dmy_or_mdy"}
_MOMENTS = _DAYS | {f"{day}+time" for day in _DAYS}
_WHOLE_TYPES = ("tinyint", "smallint", "int", "bigint")
_STRAY_SHARE = 0.05

Counts = Mapping[str, int]
Example = Callable[[str, Collection[str]], str]  # a cell of that column with one of those shapes


class Reading(NamedTuple):
    """How to parse one column."""

    type: str
    shapes: frozenset[str] = frozenset()
    decimal: str = "."
    date_order: str = "dmy"


def decide(
    counts: Mapping[str, Counts], types: Mapping[str, str], table: Table, example: Example
) -> dict[str, Reading]:
    """A reading for each counted column: of the type in `types`, or else the one that all its cells fit."""
    shapes = {name: frozenset(found) - {"marker"} for name, found in counts.items()}
    numeric = [found for found in shapes.values() if found <= _NUMBERS]
    marks = {mark for mark, proof in _PROVES.items() if any(found & proof for found in numeric)}
    orders = {order for found in shapes.values() if found <= _MOMENTS for order in _orders(found)}
    decider = _Decider(table, marks, orders, example)
    return {
        name: decider.given(name, found, types[name]) if name in types else decider.infer(name, counts[name])
        for name, found in shapes.items()
    }


def _orders(shapes: Collection[str]) -> set[str]:
    return {shape.removesuffix("+time") for shape in shapes} & {"dmy", "mdy"}


class _Decider(NamedTuple):
    table: Table
    marks: set[str]  # decimal marks that some column proves
    orders: set[str]  # and likewise orders of day and month
    example: Example

    def infer(self, name: str, counts: Counts) -> Reading:
        shapes = frozenset(counts) - {"marker"}
        if not shapes:
            return Reading("string" if counts else "double")
        if shapes == {"boolean"}:
            return Reading("boolean", shapes)
        if shapes <= _MOMENTS:
            return self._moments(name, shapes, "date" if shapes <= _DAYS else "timestamp")
        if shapes <= _NUMBERS or (shapes <= _NUMBERS | {"huge"} and shapes & {"point", "comma"}):
            mark = self._decimal(name, shapes)
            return Reading("bigint" if shapes <= _WHOLE_UNDER[mark] else "double", shapes, mark)
        self._refuse_lookalikes(name, shapes, counts)
        self._refuse_strays(name, counts)
        return Reading("string")

    def given(self, name: str, shapes: frozenset[str], type_name: str) -> Reading:
        if type_name == "boolean":
            self._require(name, shapes, {"boolean", "whole"}, type_name)
        elif type_name == "date" or type_name.startswith("timestamp"):
            self._require(name, shapes, _DAYS if type_name == "date" else _MOMENTS, type_name)
            return self._moments(name, shapes, type_name)
        elif type_name in (*_WHOLE_TYPES, "float", "double") or type_name.startswith("decimal"):
            self._require(name, shapes, _NUMBERS | {"huge"}, type_name)
            return Reading(type_name, shapes, self._decimal(name, shapes))
        return Reading(type_name, shapes)

    def _require(self, name: str, shapes: frozenset[str], allowed: set[str], type_name: str) -> None:
        if misfits := shapes - allowed:
            raise not_of_type(self.table, name, self.example(name, misfits), type_name)

    def _decimal(self, name: str, shapes: frozenset[str]) -> str:
        proven = {mark for mark, proof in _PROVES.items() if shapes & proof}
        if self.table.decimal:
            proven.add(self.table.decimal)
        if len(proven) > 1:
            other = "." if self.table.decimal == "," else ","
            raise InputError(
                f"Column {name!r} of {self.table} mixes decimal marks, as in "
                f"{self.example(name, _PROVES[other])!r}. Use one mark, or list it under `text_columns`."
            )
        if proven:
            return proven.pop()
        # 1.234 is a fraction unless the file uses decimal commas; 1,234 follows the file's other columns.
        if "group_or_point" in shapes and "," in self.marks:
            open_shape = "group_or_point"
        elif "group_or_comma" in shapes and len(self.marks) != 1:
            open_shape = "group_or_comma"
        else:
            return "," if self.marks == {","} else "."
        raise InputError(
            f"In column {name!r} of {self.table}, {self.example(name, {open_shape})!r} could be a fraction "
            "or thousands. Name the decimal mark, as in {path: FILE, decimal: ','}."
        )

    def _moments(self, name: str, shapes: frozenset[str], type_name: str) -> Reading:
        stated = {self.table.date_order} if self.table.date_order else set()
        orders = _orders(shapes) | stated
        if len(orders) > 1:
            other = "dmy" if self.table.date_order == "mdy" else "mdy"
            raise InputError(
                f"Column {name!r} of {self.table} mixes the order of day and month, as in "
                f"{self.example(name, {other, f'{other}+time'})!r}. Use one order, and check `date_order`."
            )
        orders = orders or self.orders
        if len(orders) != 1 and (open_shapes := shapes & {"dmy_or_mdy", "dmy_or_mdy+time"}):
            raise InputError(
                f"In column {name!r} of {self.table}, {self.example(name, open_shapes)!r} could be day first "
                "or month first. Say which, as in {path: FILE, date_order: dmy}, or mdy."
            )
        return Reading(type_name, shapes, date_order=min(orders, default="dmy"))

    def _refuse_lookalikes(self, name: str, shapes: frozenset[str], counts: Counts) -> None:
        others = shapes - _NUMBERS - _MOMENTS
        if others == {"with_unit"}:
            log.warning("Column %r of %s is read as text, as its numbers carry units.", name, self.table)
        if others == {"accounting"} or (others == {"total"} != shapes and counts["total"] == 1):
            remedy = "Remove the row of totals" if "total" in others else "Write numbers plainly, like -5"
            raise InputError(
                f"Column {name!r} of {self.table} holds {self.example(name, others)!r} where a number "
                f"belongs. {remedy}, or list the column under `text_columns`."
            )

    def _refuse_strays(self, name: str, counts: Counts) -> None:
        """A typo must not turn measurements or dates into categories."""
        for kind, fitting in (("numbers", _NUMBERS), ("dates", _MOMENTS)):
            fit = sum(count for shape, count in counts.items() if shape in fitting)
            strays = set(counts) - fitting - {"marker"}
            if sum(counts[shape] for shape in strays) > max(_STRAY_SHARE * fit, fit >= 10):
                continue
            if set(counts) & fitting == {"whole"}:  # codes such as 536379, C536379 and 007
                log.warning(
                    "Column %r of %s is read as text, as some cells are not numbers.", name, self.table
                )
                return
            raise InputError(
                f"Column {name!r} of {self.table} holds {kind}, but also {self.example(name, strays)!r}. "
                "Correct the value, list it under `missing`, or list the column under `text_columns`."
            )


def not_of_type(table: Table, name: str, value: str, type_name: str) -> InputError:
    return InputError(
        f"Column {name!r} of {table} was {type_name} in training, but holds the text {value!r}. "
        "Correct the value, or list it under `missing`."
    )
