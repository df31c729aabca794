"""Parses all the numbers in a text at once, one character position at a time.

NumPy's own parsers call `strtod` for each number, which is several times slower than CNTK's reader.
"""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from convertor.ir import Array

_LONGEST = 24  # Longer numbers are left to Python.
_EXACT_IN_FLOAT32 = 7
_POWERS = 10.0 ** np.arange(309)


class Numbers(NamedTuple):
    """Each number's value, where it starts and ends in the text, and whether it is well formed."""

    values: Array
    starts: Array
    ends: Array
    valid: Array


def parse_small_integers(text: bytes) -> tuple[Array, Array] | None:
    """The values and the places of their last digits, if all are just up to four digits, as pixels are.

    This works on all the characters at once, and is several times faster than `parse_numbers`.
    """
    if any(sign in text for sign in (b".", b":", b"-")):
        return None
    codes = np.frombuffer(text, np.uint8)
    digits = codes - np.uint8(ord("0"))
    is_digit = digits < 10
    if np.count_nonzero(is_digit) != np.count_nonzero(codes > ord(" ")):
        return None
    two = is_digit[1:] & is_digit[:-1]
    if (two[3:] & two[1:-2] & is_digit[:-4]).any():
        return None
    digits *= is_digit.view(np.uint8)
    digits[1:] += digits[:-1] * np.uint8(10)  # Now each character has the number that the last two make.
    values = digits.astype(np.uint16)
    values[2:] += (digits[:-2] * two[:-1].view(np.uint8)).astype(np.uint16) * np.uint16(100)
    lasts = np.flatnonzero(is_digit[:-1] > is_digit[1:])
    return values.take(lasts).astype(np.float32), lasts


def parse_numbers(text: bytes) -> Numbers:
    """Numbers are separated by white space and colons. The text must start and end with white space."""
    codes = np.frombuffer(text + b" " * _LONGEST, np.uint8)
    inside = codes > ord(" ")
    if b":" in text:
        inside &= codes != ord(":")
    if has_exponents := (b"e" in text or b"E" in text):
        # Only an `e` between other characters splits a number. Any other stays in it, and makes it invalid.
        markers = np.flatnonzero((codes | 32) == ord("e"))
        markers = markers[inside[markers - 1] & inside[markers + 1] & ((codes[markers - 1] | 32) != ord("e"))]
        inside[markers] = False
    edges = np.flatnonzero(inside[1:] != inside[:-1])
    starts, ends = edges[::2] + 1, edges[1::2] + 1
    digits, decimals, has_point, valid = _decimal_numbers(text, codes, starts, ends)
    if not has_exponents:
        return Numbers(digits / _POWERS.take(decimals) if has_point.any() else digits, starts, ends, valid)
    is_exponent = np.zeros(len(starts) + 1, bool)
    is_exponent[np.searchsorted(starts, markers + 1)] = True
    owners, keep = np.flatnonzero(is_exponent[1:]), ~is_exponent[:-1]
    powers = -decimals.astype(np.int64)
    powers[owners] += np.clip(digits[owners + 1], -999, 999).astype(np.int64)
    valid[owners] &= valid[owners + 1] & ~has_point[owners + 1] & ~is_exponent[owners + 2]
    ends[owners] = ends[owners + 1]
    with np.errstate(over="ignore"):
        values = digits * _POWERS.take(np.maximum(powers, 0), mode="clip") / _POWERS.take(-powers, mode="clip")
    valid &= np.isfinite(values) & (powers < len(_POWERS))
    return Numbers(values[keep], starts[keep], ends[keep], valid[keep])


def _decimal_numbers(text: bytes, codes: Array, starts: Array, ends: Array) -> tuple[Array, Array, Array, Array]:
    """For numbers like -12.5: the digits (-125), the decimals (1), whether there is a point, and the validity."""
    lengths = np.minimum(ends - starts, _LONGEST + 1).astype(np.uint8)
    longest, any_point = int(lengths.max(initial=0)), b"." in text
    digits: Array = np.zeros(len(starts), np.float32 if longest <= _EXACT_IN_FLOAT32 else np.float64)
    counted, decimals, points = np.zeros((3, len(starts)), np.uint8)
    for position in range(min(longest, _LONGEST)):
        characters, live = codes[position:].take(starts, mode="clip"), lengths > position
        digit = characters - np.uint8(ord("0"))
        is_digit = ((digit < 10) & live).view(np.uint8)
        digits *= is_digit * np.uint8(9) + np.uint8(1)
        digits += digit * is_digit
        counted += is_digit
        if any_point:
            decimals += is_digit & points
            points += ((characters == ord(".")) & live).view(np.uint8)
    valid = (counted > 0) & (points < 2)
    if b"-" in text or b"+" in text:
        first = codes.take(starts)
        counted += (first == ord("-")) | (first == ord("+"))
        digits *= 1 - 2 * (first == ord("-")).view(np.int8)
    valid &= counted + points == lengths
    for long in np.flatnonzero(lengths > _LONGEST):
        if not (number := text[starts[long] : ends[long]]).strip(b"0123456789+-."):
            with suppress(ValueError):
                digits[long], decimals[long], points[long] = float(number), 0, b"." in number
                valid[long] = np.isfinite(digits[long])
    return digits, decimals, points > 0, valid
