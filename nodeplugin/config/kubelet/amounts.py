"""Counts the CPUs that a kubelet reserves to cover kubeReserved and systemReserved."""

import math
import re
from collections.abc import Sequence
from fractions import Fraction

from nodeplugin.config.documents import Value, dig
from nodeplugin.config.kubelet.keys import AMOUNT_OF_FLAG, Fields

_QUANTITY = r"\+?([0-9]{1,9}\.?[0-9]{0,9}|\.[0-9]{1,9})(?:([numk])|[eE]([-+]?[0-9]{1,2}))?"
_EXPONENTS = {"n": -9, "u": -6, "m": -3, "k": 3}


def reserved_count(fields: Fields, flags: Sequence[tuple[str, str]]) -> int | None:
    """Add both amounts and round up. Return None if one is not a quantity of CPUs."""
    total = Fraction()
    for flag, key in AMOUNT_OF_FLAG.items():
        amounts = fields.get(key)
        if given := [text for name, text in flags if name == flag]:  # they replace the files' map
            pairs = (pair.partition("=") for pair in ",".join(given).split(","))
            amounts = {name.strip(): amount.strip() for name, _, amount in pairs}
        if (cpus := _quantity(dig(amounts, "cpu") or "0")) is None:
            return None
        total += cpus
    return math.ceil(total)


def _quantity(text: Value) -> Fraction | None:
    if not (found := re.fullmatch(_QUANTITY, str(text))):
        return None
    return Fraction(f"{found[1]}e{_EXPONENTS.get(found[2]) or found[3] or 0}")
