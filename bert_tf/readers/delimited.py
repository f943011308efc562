"""Splits lines of text into rows of cells."""

import collections
import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator

from bert_tf.errors import UserError
from bert_tf.readers.cells import Row
from bert_tf.readers.lines import MAX_LINE_LENGTH, Lines

_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_OPEN = re.compile(r'"(?:[^"]|"")*+')  # A quoted cell that has not been closed yet.
_MAX_CELL_LINES = 1000


def guess_separator(sample: list[tuple[int, str]]) -> str | None:
    """The separator that gives the most rows one same width; None if none splits most rows."""
    texts = [f"{line}\n" for _, line in sample if line.strip()]
    parsed = {mark: list(_csv_reader(texts, delimiter=mark)) for mark in ",;|"}

    def evenness(separator: str) -> tuple[float, int]:
        """The share of the rows that have the commonest width, and that width."""
        counts = collections.Counter(map(len, parsed[separator]))
        width = max(counts, key=lambda width: (counts[width], width), default=1)
        share = counts[width] / counts.total() if width > 1 else 0
        return share, width

    best = max(parsed, key=evenness)
    if texts and "\t" in texts[0]:
        return "\t"
    if sum("\t" in text for text in texts) * 2 > len(texts) and not _holds_tabs(parsed[best]):
        return "\t"
    return best if evenness(best)[0] >= 0.5 else None


def _holds_tabs(rows: list[list[str]]) -> bool:
    """Whether these are rows of a CSV, whose tabs lie inside its cells. The last may be cut."""
    if len(set(map(len, rows[:-1] if len(rows) > 2 else rows))) > 1:
        return False
    return len(rows[0]) > 1 or all("\n" in row[0] for row in rows if "\t" in row[0])


def split(lines: Lines, separator: str | None, name: str) -> Iterator[Row]:
    if separator is None:
        return ((number, [line]) for number, line in lines)
    if separator == " ":
        return ((number, line.strip().split(" ", 1)) for number, line in lines)
    return _tsv_rows(iter(lines)) if separator == "\t" else _csv_rows(lines, separator, name)


def _csv_reader(texts: Iterable[str], **dialect: object) -> Iterator[list[str]]:
    csv.field_size_limit(max(MAX_LINE_LENGTH, csv.field_size_limit()))
    return csv.reader(texts, skipinitialspace=True, **dialect)  # type: ignore[arg-type]


def _csv_rows(lines: Lines, separator: str, name: str) -> Iterator[Row]:
    taken: list[int] = []  # The numbers of the lines that the present row is on.

    def texts() -> Iterator[str]:
        for number, line in lines:
            taken.append(number)
            trimmed = line.rstrip(" ")  # `csv` would refuse spaces after a closing quote.
            yield f"{trimmed}\n" if trimmed.endswith('"') else f"{line}\n"

    try:
        for cells in _csv_reader(texts(), delimiter=separator, strict=True):
            yield taken[0], cells
            taken.clear()
    except csv.Error:
        raise UserError(
            f"{name}:{taken[0]}: a cell starts with a quote that does not enclose all of it. "
            'Put the whole cell in quotes, and write the quotes inside it as "".'
        ) from None


def _tsv_rows(lines: Iterator[tuple[int, str]]) -> Iterator[Row]:
    """Quotes count only round a whole, well-formed cell, so a stray one never merges rows."""
    ahead: collections.deque[tuple[int, str]] = collections.deque()
    width = 0

    def following() -> Iterator[str]:
        for index in range(_MAX_CELL_LINES):
            if index == len(ahead):
                ahead.extend(itertools.islice(lines, 1))
            if index < len(ahead):
                yield ahead[index][1]

    while True:
        row = ahead.popleft() if ahead else next(lines, None)
        if row is None:
            return
        number, line = row
        cells = line.split("\t")
        if '"' not in line:
            width = max(width, len(cells))
            yield number, cells
            continue
        while _OPEN.fullmatch(cells[-1]):
            rest = _rest_of_cell(following())
            if not rest:
                break
            *middle, last = rest
            closing, *others = last.split("\t")
            cells[-1:] = ["\n".join([cells[-1], *middle, closing]), *others]
            for _ in rest:
                ahead.popleft()
        if len(cells) > width > 1:  # Perhaps a quoted cell holds a tab.
            with contextlib.suppress(csv.Error):
                (quoted,) = csv.reader(["\t".join(cells)], delimiter="\t", strict=True)
                if len(quoted) == width:
                    yield number, quoted
                    continue
        width = max(width, len(cells))
        yield number, list(map(_unquoted, cells))


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell


def _rest_of_cell(following: Iterator[str]) -> list[str]:
    """The further lines of a cell with line breaks; none if its quote never closes properly."""
    rest = []
    for line in following:
        rest.append(line)
        part, tab, _ = line.partition("\t")
        if _QUOTED.fullmatch(f'"{part}'):
            return rest
        if tab or not _OPEN.fullmatch(f'"{part}'):
            break
    return []
