"""Quantities as a template's hash reads them."""

from decimal import Decimal

from sandkeeper.policies import resources


def amount(quantity: object) -> Decimal | None:
    """None also for one with an exponent, such as `129e6`, which stored hashes hold as written."""
    text = str(quantity)
    has_exponent = text[-1:].isdigit() and "e" in text.lower()
    return None if has_exponent else resources.amount(text)
