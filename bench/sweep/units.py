"""Quantities as users type and read them."""

from __future__ import annotations

import math
import re
from argparse import ArgumentTypeError

NUMBER = r"(\d{1,9}(?:\.\d{1,9})?|\.\d{1,9}) ?"
MS_IN = {"ns": 1e-6, "us": 1e-3, "µs": 1e-3, "ms": 1.0, "s": 1e3, "m": 6e4, "h": 3.6e6}
PREFIXES = {"k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
MOST = 65536


def count(text: str) -> int:
    if re.fullmatch(r"\s*[0-9]{1,9}\s*", text) and 1 <= int(text) <= MOST:
        return int(text)
    raise ArgumentTypeError(f'expected a number from 1 to {MOST}, found "{text}"')


def counts(text: str) -> list[int]:
    return sorted({count(item) for item in text.split(",")})


def duration(text: str) -> float:
    """In milliseconds."""
    ms = 0.0
    if match := re.fullmatch(f"{NUMBER}({'|'.join(MS_IN)})", text):
        ms = float(match[1]) * MS_IN[match[2]]
    elif match := re.fullmatch(r"(\d{1,4}):([0-5]\d):([0-5]\d)", text):
        ms = 1e3 * (3600 * int(match[1]) + 60 * int(match[2]) + int(match[3]))
    if ms > 0:
        return ms
    raise ArgumentTypeError(f'expected a time such as 25us, 90s, 15m or 01:30:00, found "{text}"')


def rate(text: str) -> float:
    """In bits a second. "gbps" is refused, since to tc it means bytes."""
    match = re.fullmatch(f"{NUMBER}([kKmMgGtT])([bB]it(?:/s)?|b/s|B/s)", text)
    if match:
        bits = float(match[1]) * PREFIXES[match[2].lower()] * (8 if match[3] == "B/s" else 1)
        if bits >= 1e6:
            return bits
    raise ArgumentTypeError(
        f'expected a rate of 1mbit or more, such as 250mbit, 10gbit or 12.5GB/s, found "{text}"'
    )


def rates(text: str) -> list[float]:
    return [rate(item) for item in text.split(",")]


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def figure(value: float) -> str:
    """With three significant digits or more, and no exponent."""
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{min(max(decimals, 0), 4)}f}"


def show_ms(ms: float) -> str:
    return f"{1e3 * ms:.3g} µs" if ms < 1 else f"{ms:g} ms" if ms < 1e3 else f"{ms / 1e3:g} s"


def show_rate(bits: float) -> str:
    return f"{bits / 1e9:.4g} Gbit/s" if bits >= 1e9 else f"{bits / 1e6:.4g} Mbit/s"


def show_bytes(size: float) -> str:
    power = min(int(math.log2(max(size, 1))) // 10, 3)
    return f"{size / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB')[power]}"
