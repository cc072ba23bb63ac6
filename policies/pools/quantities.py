"""Kubernetes quantities, such as `500m` or `1Gi`, as numbers."""

import re
from decimal import Decimal

_QUANTITY = re.compile(r"(\d+(?:\.\d*)?|\.\d+)(m|[kMGTPE]|[KMGTPE]i)?")
_LONGEST = 64


def amount(quantity: object) -> Decimal | None:
    """None if it is not a number with an optional unit."""
    text = str(quantity)
    if len(text) > _LONGEST or not (match := _QUANTITY.fullmatch(text)):
        return None
    number, unit = Decimal(match[1]), match[2] or ""
    if unit == "m":
        number /= 1000
    elif unit:
        number *= (1024 if unit.endswith("i") else 1000) ** ("KMGTPE".index(unit[0].upper()) + 1)
    return number.normalize()
