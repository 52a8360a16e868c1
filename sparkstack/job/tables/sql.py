"""Names on their way into SQL."""

from __future__ import annotations

import re

from sparkstack.errors import InputError

_PART = re.compile(r"`((?:[^`]|``)+)`|([^.`]+)")


def quoted_table(name: str, quote: str = "`") -> str:
    """`database.table` with each part quoted. A part that holds a dot comes in backticks."""
    parts = list(_PART.finditer(name))
    if ".".join(part[0] for part in parts) != name:
        raise InputError(f"{name!r} is not a table's name. Write it as NAME or DATABASE.NAME.")
    names = (part[2] or part[1].replace("``", "`") for part in parts)
    return ".".join(quote + name.replace(quote, quote * 2) + quote for name in names)
