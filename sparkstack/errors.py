"""The one exception that means "fix your input", as opposed to "sparkstack failed"."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad data or settings. The message names the cause and the remedy; commands exit with code 2."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that points from a mistyped name to the ones that exist."""
    names = list(known)
    by_folded = {known_name.casefold(): known_name for known_name in names}
    if close := difflib.get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]!r}?"
    more = f" and {len(names) - 12} more" if len(names) > 12 else ""
    return f"Choose from {', '.join(map(repr, names[:12]))}{more}."
