"""Parses Kubernetes quantities, such as 500m, 2 and 1k."""

import re
from decimal import Decimal

from nodeplugin.errors import BadInputError
from nodeplugin.text import quote

_SCALES = {
    **{suffix: Decimal(1000) ** n for n, suffix in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **{f"{letter}i": Decimal(1024) ** n for n, letter in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"([+-]?(?:[0-9]*\.)?[0-9]+(?:[eE][+-]?[0-9]{1,3})?)([A-Za-z]*)")
_MAX_QUANTITY_LENGTH = 64
_MAX_AMOUNT = Decimal(2**63 - 1)  # Kubernetes caps a quantity here too


def quantity(amounts: dict[str, str], resource: str) -> Decimal:
    """Return the amount of one resource among requests or limits, or 0 if it is not there."""
    text = amounts.get(resource, "0")
    found = _QUANTITY.fullmatch(text) if len(text) <= _MAX_QUANTITY_LENGTH else None
    if not found or found[2] not in _SCALES:
        raise BadInputError(f"{resource}: {quote(text)} is not a quantity; use one such as 2")
    return max(-_MAX_AMOUNT, min(Decimal(found[1]) * _SCALES[found[2]], _MAX_AMOUNT))
