"""Budgets as people write them."""

import re
from contextlib import suppress
from decimal import Decimal
from numbers import Real

from falconet.errors import FalconetError

_SIZE = re.compile(r"(\d{1,15}(?:\.\d{0,9})?|\.\d{1,9})\s*(?:([kmg])(i?))?(?:b|bytes?)?", re.I)
_NUMBER = r"(\d{1,15}(?:\.\d{0,15})?|\.\d{1,15})\s*"
_SECONDS = {
    "us": 1e-6,
    "\N{MICRO SIGN}s": 1e-6,
    "\N{GREEK SMALL LETTER MU}s": 1e-6,
    "ms": 1e-3,
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
}
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:[,_ ]\d{3})+\s*(?:b|bytes)?", re.I)


def size_in_bytes(name: str, size: float | str) -> int:
    """From a number of bytes, or text such as 470kB. kB and MB are powers of ten."""
    text = f"{float(size):f}" if isinstance(size, Real) else str(size).strip()
    if _THOUSANDS.fullmatch(text):
        text = re.sub(r"[,_ ]", "", text)
    if found := _SIZE.fullmatch(text):
        power = " kmg".index((found[2] or " ").lower())
        amount = Decimal(found[1]) * (1024 if found[3] else 1000) ** power
        if amount >= 1 and (power or amount % 1 == 0):
            return int(amount)
    raise FalconetError(f"{name} is {size!r}, but must be a size such as 470kB, 1.5MB or 470000")


def count(name: str, amount: float | str) -> int:
    """From a number, or text such as 30M."""
    with suppress(FalconetError):
        # B could be meant for billion.
        if not set("bBiI").intersection(str(amount)):
            return size_in_bytes(name, amount)
    raise FalconetError(f"{name} is {amount!r}, but must be a number such as 30M, 1.5G or 300000")


def duration(name: str, amount: float | str, unit: str) -> float:
    """Seconds, from a number in the `unit`, or from text, which must name its own."""
    text = f"{float(amount):.9f}{unit}" if isinstance(amount, Real) else str(amount).strip().lower()
    found = re.fullmatch(_NUMBER + r"(\w+)", text)
    if found and found[2] in _SECONDS and float(found[1]):
        return float(found[1]) * _SECONDS[found[2]]
    raise FalconetError(
        f"{name} is {amount!r}, but must be a time above 0 with its unit, such as 0.2ms or 30min"
    )
