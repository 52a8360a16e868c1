"""Names on their way into SQL."""

from __future__ import annotations

import re

from sparkstack.errors import InputError

_PART = re.compile(r"`((?:[^`]|``)+)`|([^.`]+)")


def quoted(name: str, quote: str = "`") -> str:
    return quote + name.replace(quote, quote * 2) + quote


def quoted_table(name: str, quote: str = "`") -> str:
    """`database.table` with each part quoted. A part that holds a dot comes in backticks."""
    parts = list(_PART.finditer(name))
    if ".".join(part[0] for part in parts) != name:
        raise InputError(f"{name!r} is not a table's name. Write it as NAME or DATABASE.NAME.")
    return ".".join(quoted(part[2] or part[1].replace("``", "`"), quote) for part in parts)
