"""Which text is a number, and which number it is."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = r"(?i)|n[./]?a\.?|-?nan|<na>|null|none|missing|\\N|[.?\p{Pd}]+|#N/A|#[A-Z/0]+[!?]"
PLAIN = r"-?\d+(\.\d+)?([eE][-+]?\d+)?"
# A number in any dress, such as 1,5 or 12% or <0.1. What cannot be read is refused, not dropped.
NUMERAL = (
    r"(?i)[-+(<>$€£ ]*(inf|infinity|(\p{Nd}+([.,' ]\d{3})*([.,\x{ff0e}]\p{Nd}*)?|[.,]\d+)"
    r"(e[-+]?\d+)?)[-)%$€£ ]*"
)


def matches(text: np.ndarray | pa.Array, pattern: str) -> np.ndarray:
    """Whether each string of a flat array matches `pattern` from end to end."""
    found = pc.match_substring_regex(pa.array(text, pa.string()), f"^(?:{pattern})$")
    return found.to_numpy(zero_copy_only=False)


def is_numeral(text: pa.Array) -> np.ndarray:
    return matches(_plain_signs(text), NUMERAL)


def parse(
    text: pa.Array, decimal: str | None, delimiter: str | None, place: Callable[[np.intp], str]
) -> np.ndarray:
    """The numbers that all of `text` spells. `place` names a string by its position."""
    # 1.234 is a decimal, except among semicolons, where points often group thousands.
    points_are_decimal = delimiter != ";"
    plain = decimal == "." or (decimal is None and points_are_decimal)
    if not (plain and matches(text, PLAIN).all()):
        text = _undress(text, decimal, points_are_decimal, place)
    numbers = text.cast(pa.float64()).to_numpy()
    if np.isinf(numbers).any():
        raise ValueError(f"{place(np.isinf(numbers).argmax())} is too large for float64")
    return numbers


def _undress(
    text: pa.Array, decimal: str | None, points_are_decimal: bool, place: Callable[[np.intp], str]
) -> pa.Array:
    """The numbers without currency or grouping, and with a decimal point."""
    text = _plain_signs(text)
    if matches(text, r".*[$€£].*|.*[-)]").any():  # Accountants write $5, (5) and 5-.
        text = pc.replace_substring_regex(text, r"^([-(]?)[$€£] ?| ?[$€£]$", r"\1")
        text = pc.replace_substring_regex(text, r"^\((.+)\)$|^(.+)-$", r"-\1\2")
    fits = {".": matches(text, _number(".", ",")), ",": matches(text, _number(",", "."))}
    if decimal is None:
        points, commas = fits["."] & ~fits[","], fits[","] & ~fits["."]
        either = fits["."] & fits[","]
        if points_are_decimal:
            points |= either & pc.match_substring(text, ".").to_numpy(zero_copy_only=False)
        decimal = "," if commas.sum() > points.sum() else "."
        if not (points | commas).any() and (unsure := either & matches(text, ".*[.,].*")).any():
            raise ValueError(
                f"{place(unsure.argmax())} has either a decimal mark or a thousands mark; "
                "pass --decimal . or --decimal ,"
            )
    if not fits[decimal].all():
        bad = fits[decimal].argmin()
        fix = (
            f"the decimal mark is taken to be {decimal!r}, so correct the cell or pass --decimal"
            if fits["."][bad] or fits[","][bad]
            else "correct or empty the cell, or name its column with --id or --label"
        )
        raise ValueError(f"{place(bad)} is not a plain number; {fix}")
    for grouping in " '.,".replace(decimal, ""):
        text = pc.replace_substring(text, grouping, "")
    return pc.replace_substring(text, decimal, ".")


def _number(decimal: str, grouping: str) -> str:
    whole = rf"\d+|[1-9]\d?\d?([{grouping}' ]\d\d\d)+"
    return rf"[-+]?(({whole})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?"


def _plain_signs(text: pa.Array) -> pa.Array:
    """Turn no-break spaces, full-width digits and the typographic minus into ASCII."""
    if pc.all(pc.string_is_ascii(text)).as_py():
        return text
    return pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\N{MINUS SIGN}", "-")
