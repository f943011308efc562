"""Writes a sheet's numbers and dates as their formats show them. openpyxl only names the format.

Fractions, exponents, conditions and durations are left as plain values.
"""

import datetime
import decimal
import re
from typing import Any

from bert_tf.readers.cells import Amount, cell_of

# Quoted text, an escaped character, padding, a bracket, a field of a date, or one character.
_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*]|AM/PM|General|y+|m+|d+|h+|s+|.', re.IGNORECASE)
_DIGITS = ("0", "#", "?")
# Excel shows these two in the way of the user's country, so they are read in ISO's.
_LOCAL_DATES = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm"}
_DATE_FIELDS = {
    "yy": "{0:%y}",
    "yyyy": "{0.year}",
    "m": "{0.month}",
    "mm": "{0.month:02}",
    "mmm": "{0:%b}",
    "mmmm": "{0:%B}",
    "d": "{0.day}",
    "dd": "{0.day:02}",
    "ddd": "{0:%a}",
    "dddd": "{0:%A}",
    "h": "{hour}",
    "hh": "{hour:02}",
    "s": "{0.second}",
    "ss": "{0.second:02}",
    "am/pm": "{0:%p}",
}
_MINUTES = {"m": "{0.minute}", "mm": "{0.minute:02}"}


def shown(value: Any, number_format: str) -> str:
    """A code such as 00501 or 555-0123 is just its text. Any other number keeps its value too."""
    if number_format in ("General", "@"):
        return cell_of(value)
    sections: list[list[str]] = [[]]  # For positive numbers, negative ones, and zero.
    for token in _TOKEN.findall(_LOCAL_DATES.get(number_format, number_format)):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value)
    if isinstance(value, datetime.datetime):
        return _date(value, sections[0])
    if type(value) not in (int, float) or re.search(r"\[[<>=]|[Ee][-+]|[?#]/", number_format):
        return cell_of(value)

    sign = "-" if value < 0 else ""
    tokens = sections[0]
    if value < 0 and len(sections) > 1:
        sign = ""  # The section has its own.
        tokens = sections[1]
    elif value == 0 and len(sections) > 2:
        tokens = sections[2]
    text = sign + _number(abs(value), tokens).strip()
    is_code = tokens.count("0") > 1 and set(tokens).isdisjoint(".,%") and value == int(value)
    if is_code:
        return text
    amount = Amount(text or cell_of(value))
    amount.exact = cell_of(value)
    return amount


def _number(value: float, tokens: list[str]) -> str:
    point = tokens.index(".") if "." in tokens else len(tokens)
    before, after = tokens[:point], tokens[point + 1 :]
    pattern = "".join(token for token in tokens if token in (*_DIGITS, ","))
    thousands = len(pattern) - len(pattern.rstrip(","))  # Each last comma divides by 1,000.
    places = sum(token in _DIGITS for token in after)
    scaled = decimal.Decimal(str(value)).scaleb(2 * tokens.count("%") - 3 * thousands)
    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        whole, _, fraction = f"{scaled:.{places}f}".partition(".")
    whole = whole.lstrip("0").zfill(before.count("0"))
    if "," in pattern.rstrip(","):
        whole = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", whole)
    fraction = fraction.rstrip("0").ljust(after.count("0"), "0")

    # The digits fill their places outwards from the point. The first place takes all the rest.
    parts = [str(value) if token.lower() == "general" else _literal(token) for token in tokens]
    left = [n for n in range(point) if tokens[n] in _DIGITS]
    for n in reversed(left):
        parts[n] = whole if n == left[0] else whole[-1:]
        whole = whole.removesuffix(parts[n])
    for n in range(point + 1, len(tokens)):
        if tokens[n] in _DIGITS:
            parts[n] = fraction[:1]
            fraction = fraction[1:]
    if after:
        parts[point] = f"{whole}."
    return "".join(part for part, token in zip(parts, tokens, strict=True) if token != ",")


def _date(value: datetime.datetime, tokens: list[str]) -> str:
    keys = [token.lower() for token in tokens]
    hour = (value.hour % 12 or 12) if "am/pm" in keys else value.hour
    fields = [n for n, key in enumerate(keys) if key in _DATE_FIELDS]
    letters = ["", *(keys[n][0] for n in fields), ""]
    parts = list(map(_literal, tokens))
    for n, before, after in zip(fields, letters, letters[2:], strict=False):
        is_minute = keys[n] in _MINUTES and (before == "h" or after == "s")
        parts[n] = (_MINUTES if is_minute else _DATE_FIELDS)[keys[n]].format(value, hour=hour)
    return "".join(parts).strip()


def _literal(token: str) -> str:
    if token.startswith("[$"):  # A currency and a language, as in [$€-407].
        return token[2:-1].partition("-")[0]
    if token[0] in "[_*":  # A colour, or padding.
        return ""
    return token[1:] if token[0] == "\\" else token.strip('"')
