"""Kubernetes quantities, read exactly as the API server reads them."""

import re
from collections.abc import Mapping
from functools import lru_cache

from slackwater.errors import SlackwaterError

Quantity = str | int | float
Quantities = dict[str, Quantity]
Amounts = dict[str, int]
"""Resources in the scheduler's units: millicores for `cpu`, whole units for everything else."""

_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_BINARY_CAP = (2**63 - 1) * 1000
# The API server reads a suffix without a number as zero. That is probably an unfilled template, so it is refused.
_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]{1,99}(?:\.[0-9]{,99})?|\.[0-9]{1,99}))(?:([KMGTPE]i)|[eE]([+-]?0{,9}[0-9]{1,3})|([numkMGTPE]?))"
)


class QuantityError(SlackwaterError, ValueError):
    def __init__(self, message: str, quantity: Quantity | None = None) -> None:
        super().__init__(message)
        self.quantity = quantity


@lru_cache(maxsize=65536)
def milli(quantity: Quantity) -> int:
    """Return the quantity in thousandths, rounded away from zero like Kubernetes' `MilliValue`."""
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if not match:
        raise QuantityError(f"{quantity!r} is not a Kubernetes quantity, such as 500m, 2 or 1.5Gi", quantity)
    number, binary, exponent, decimal = match.groups()
    units, _, decimals = number.lstrip("+-").partition(".")
    digits = int(units + decimals) << _BINARY.get(binary, 0)
    power = 3 - len(decimals) + (int(exponent) if exponent else _DECIMAL[decimal or ""])
    size: int = digits * 10**power if power >= 0 else -(-digits // 10**-power)
    if binary:
        size = min(size, _BINARY_CAP)
    return -size if number.startswith("-") else size


def whole(quantity: Quantity) -> int:
    """Return the quantity in whole units, rounded away from zero like Kubernetes' `Value`."""
    return _to_whole(milli(quantity))


def from_milli(resource: str, thousandths: int) -> int:
    """Convert thousandths of a resource to the scheduler's unit for it."""
    return thousandths if resource == "cpu" else _to_whole(thousandths)


def amounts(quantities: Mapping[str, Quantity]) -> Amounts:
    return {resource: from_milli(resource, milli(quantity)) for resource, quantity in quantities.items()}


def format_amount(resource: str, amount: int) -> str:
    """Format an amount in the scheduler's unit as an exact, readable quantity."""
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and ("memory" in resource or "storage" in resource or resource.startswith("hugepages-")):
        for suffix, bits in reversed(_BINARY.items()):
            if amount % 2**bits == 0:
                return f"{amount // 2**bits}{suffix}"
    return str(amount)


def _to_whole(thousandths: int) -> int:
    return -(-thousandths // 1000) if thousandths >= 0 else thousandths // 1000
