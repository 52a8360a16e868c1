"""Telling which Spark properties must stay off command lines and out of saved configs."""

from __future__ import annotations

import re
from collections.abc import Mapping

SECRET_NAME = (
    r"secret|password|pwd|token|credential(?!s\.provider)|\.sas\."
    r"|(?:access|account|api|encryption|private)[._-]?key"
)
LOGIN_IN_URL = r"//[^/@;?]*:[^/@;?]*@|:thin:[^@]+/[^@]+@"


def secrets_in(properties: Mapping[str, object]) -> dict[str, str]:
    return {
        name: str(value)
        for name, value in properties.items()
        if re.search(f"{SECRET_NAME}|{LOGIN_IN_URL}", f"{name}={value}", re.IGNORECASE)
    }
