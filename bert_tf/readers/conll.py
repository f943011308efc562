"""Reads sentences that come a word to a line: CoNLL's columns, or a table of words."""

import dataclasses
import itertools
import re
import statistics
import string
from collections.abc import Iterator, Sequence

from absl import logging

from bert_tf.errors import UserError
from bert_tf.readers import tags
from bert_tf.readers.cells import Row
from bert_tf.readers.example import Example, Span
from bert_tf.readers.options import TableOptions
from bert_tf.text.characters import is_ideograph

_SAMPLE_LINES = 1000
_COMMENT = re.compile(r"#\s*\w[\w.:-]*( \w+)? ?=")  # As in "# sent_id = 1".
_NUMBER = re.compile(r"\d+(\.0)?")
_QUOTED = re.compile(r'".*"')
_SLASHED = re.compile(r".+/[^\d/][^/]*")  # As in "Oslo/LOC".


def sentence(words: Sequence[str], row: Sequence[str], path: str, line: int) -> Example:
    """Chinese that comes a character to a line is joined as it would be written."""
    is_chinese = all(len(word) == 1 for word in words) and any(map(is_ideograph, words))
    gap = "" if is_chinese else " "
    starts = itertools.accumulate((len(word) + len(gap) for word in words), initial=0)
    spans = [
        Span(start, start + len(w), tag) for start, w, tag in zip(starts, words, row, strict=False)
    ]
    return Example(gap.join(words), None, None, path, line, spans, is_segmented=bool(gap))


def join_characters(sentences: list[Example]) -> list[Example]:
    """Where a file lists every character of its texts, even the spaces, no others go between."""
    segmented = [example for example in sentences if example.is_segmented]
    if any(word.end - word.start != 1 for example in segmented for word in example.spans or ()):
        return sentences
    if not any(" " in example.text[::2] for example in segmented):
        return sentences

    def joined(example: Example) -> Example:
        spans = [Span(n, n + 1, word.label) for n, word in enumerate(example.spans or ())]
        return dataclasses.replace(example, text=example.text[::2], spans=spans, is_segmented=False)

    return [joined(example) if example.is_segmented else example for example in sentences]


def split_lines(lines: Sequence[tuple[int, str]]) -> list[Row]:
    """The cells of each line, without comments. An empty row ends a sentence."""
    first = [_cells(line) for _, line in lines[:_SAMPLE_LINES]]
    if any(cells[1:] for cells in first) and all(map(_SLASHED.fullmatch, itertools.chain(*first))):
        return list(_slashed_rows(lines))
    plain = [line for _, line in lines[:_SAMPLE_LINES] if line.strip() and line[0] not in "#-"]
    sample = list(map(_cells, plain))
    width = statistics.mode(map(len, sample or [[]]))
    has_tabs = all("\t" in line for line in plain)
    is_numbered = width > 2 and _are_numbers([cells[0] for cells in sample])
    is_quoted = all(_QUOTED.fullmatch(cells[-1]) for cells in sample)  # As R writes tags.

    def is_comment(line: str, cells: list[str]) -> bool:
        """A sentence's first word may be "#", or a hashtag."""
        if is_numbered or _COMMENT.match(line):
            return True
        if line.startswith("## ") and has_tabs:  # KLUE's have tabs of their own.
            return True
        is_unlike_a_word = len(cells) != width or (has_tabs and "\t" not in line)
        return line.startswith(("# ", "##")) and is_unlike_a_word

    kept: list[Row] = []
    for number, line in lines:
        if line.startswith("-DOCSTART-"):
            continue
        cells = _cells(line)
        if is_quoted and width > 1:
            cells = [c[1:-1].replace('""', '"') if _QUOTED.fullmatch(c) else c for c in cells]
        if line.startswith("#"):
            is_inside_sentence = kept and kept[-1][1]
            if not is_inside_sentence and is_comment(line, cells):
                continue
        if cells and len(cells) == width - 1 and line[0] in " \t":
            cells = [" ", *cells]  # The word is a space.
        kept.append((number, cells))
    return kept


def _slashed_rows(lines: Sequence[tuple[int, str]]) -> Iterator[Row]:
    """From a sentence to a line, with a slash between each word and its tag."""
    for number, line in lines:
        yield from ((number, cell.rsplit("/", 1)) for cell in _cells(line))
        yield number, []


def has_columns(rows: Sequence[Row]) -> bool:
    """Whether rows of one width, which start with a short word, come in groups."""
    widths = [len(cells) for _, cells in rows]
    is_grouped = 0 in widths[:-1] and any(map(min, itertools.pairwise(widths)))
    if not is_grouped:  # One sentence, or numbered ones.
        last = [cells[-1] for _, cells in rows if cells]
        is_grouped = "O" in last and max(widths) > 1 and tags.mark_entities(last)
    is_even = is_grouped and len(set(widths) - {0}) == 1
    return is_even and statistics.median(len(cells[0]) for _, cells in rows if cells) <= 7


def read_columns(
    rows: list[Row], options: TableOptions, labelled: bool, path: str
) -> list[Example]:
    """Columns without names. The word is the first that holds words, and the tag the last."""
    given = options.text_column, options.label_column
    if not all(re.fullmatch(r"-?\d+", number) for number in given if number):
        raise UserError(f"{path}: CoNLL columns have no names. Give 0-based numbers in the flags.")
    filled = [cells for _, cells in rows if cells]
    if not filled:
        return []
    width = statistics.mode(map(len, filled))
    is_conllu = ".conllu" in path.lower() or (width == 10 and filled[0][0] in ("1", "1-2"))
    if is_conllu:  # Without comments, and without ranges such as 3-4.
        rows = [(number, cells) for number, cells in rows if not cells or cells[0].isdecimal()]
    needed = 2 if labelled else 1
    chosen = [int(number) for number in given[:needed] if number]
    if width < needed or not all(-width <= number < width for number in chosen):
        raise UserError(
            f"{path} has {width} column(s). Put a word and its tag on each line, divided by a "
            "space, a tab or --column_separator, with an empty line after each sentence."
        )
    for number, cells in rows:
        if cells and len(cells) != width:
            raise UserError(
                f"{path}:{number}: expected {width} columns, found {len(cells)}. Give each "
                "word a line with its tag, and remove any other text."
            )
    filled = [cells for _, cells in rows if cells]
    if not filled:
        return []
    columns = [[cells[n] for cells in filled] for n in range(width)]
    word, tag = _choose(columns, options, is_conllu, labelled, path)
    unused = [f"column {n} ({c[0][:30]!r})" for n, c in enumerate(columns) if n not in (word, tag)]
    summary = f"{path}: word = column {word}"
    if labelled:
        summary += f", tag = column {tag}"
    if unused:
        summary += f". Not used: {', '.join(unused)}"
    logging.info(summary)
    if word and _are_numbers(columns[0]) and not has_gaps(rows):
        rows = list(_with_gaps(rows, columns[0]))
    return sentences(rows, word, tag, path)


def has_gaps(rows: Sequence[Row]) -> bool:
    """Whether empty rows divide the others into several groups."""
    return sum(filled for filled, _ in itertools.groupby(bool(cells) for _, cells in rows)) > 1


def sentences(rows: Sequence[Row], word: int, tag: int | None, path: str) -> list[Example]:
    groups = [list(g) for filled, g in itertools.groupby(rows, lambda r: bool(r[1])) if filled]
    words = [[cells[word] for _, cells in group] for group in groups]
    every = list(itertools.chain(*words))
    if every and not any(map(str.strip, every)):
        raise UserError(f"{path}: every word is empty. Name the words' column in --text_column.")
    is_numbered = all(word[1:][-1:].isdecimal() for word in every)
    if is_numbered and any(is_ideograph(w[0]) and w[1:].isdecimal() for w in every):
        logging.warning(
            "%s: every character carries a digit, as in %r. The digits are dropped.", path, every[0]
        )
        words = [[w[0] + w[1:].rstrip(string.digits) for w in row] for row in words]
    return [
        sentence(row, ["" if tag is None else c[tag].strip() for _, c in group], path, group[0][0])
        for row, group in zip(words, groups, strict=True)
    ]


def _cells(line: str) -> list[str]:
    """Only ASCII spaces divide columns: an ideographic one may be the word."""
    line = line.strip("\t ")
    if "\t" in line:
        return [cell.strip(" ") for cell in line.split("\t")]
    return list(filter(None, line.split(" ")))


def _are_numbers(column: Sequence[str]) -> bool:
    return all(map(_NUMBER.fullmatch, column))


def _choose(
    columns: list[list[str]],
    options: TableOptions,
    is_conllu: bool,
    labelled: bool,
    path: str,
) -> tuple[int, int | None]:
    """The columns of the words and of the tags."""
    width = len(columns)
    entities = [n for n, column in enumerate(columns) if tags.mark_entities(column)]
    tag = int(options.label_column) % width if options.label_column and labelled else None
    if options.text_column:
        word = int(options.text_column) % width
    elif is_conllu:
        word = min(1, width - 1)
    else:
        skipped = [*entities, tag, *(n for n in range(width) if _are_numbers(columns[n]))]
        if labelled and tag is None and not entities:
            skipped.append(width - 1)  # The tags.
        word = next((n for n in range(width) if n not in skipped), 0)
    if not labelled:
        return word, None
    if tag is None and word and not options.text_column and not is_conllu and entities:
        if len(entities) > 1:  # Where the word is not first, the tag need not be last.
            listed = " and ".join(f"{n} ({max(columns[n], key=len)!r})" for n in entities)
            raise UserError(f"{path}: columns {listed} hold tags. Choose with --label_column.")
        (tag,) = entities
    elif tag is None:
        tag = min(3, width - 1) if is_conllu else width - 1
        if entities and tag not in entities:
            raise UserError(
                f"{path}: column {entities[-1]} holds entities, and column {tag} other tags, such "
                f"as {columns[tag][0]!r:.40}. Choose with --label_column={entities[-1]} or "
                f"--label_column={tag}."
            )
    if tag == word:
        raise UserError(f"{path}: the word and the tag are both column {tag}. Give --label_column.")
    return word, tag


def _with_gaps(rows: Sequence[Row], column: Sequence[str]) -> Iterator[Row]:
    """A first column either counts each sentence's words, or numbers the sentences."""
    numbers = list(map(float, column))
    steps = [after - before for before, after in itertools.pairwise(numbers)]
    is_counter = steps.count(0) <= steps.count(1) and (0 not in steps or min(steps) < 0)
    starts = [step <= 0 if is_counter else step != 0 for step in steps]
    for row, is_first in zip((row for row in rows if row[1]), [False, *starts], strict=True):
        if is_first:
            yield row[0], []
        yield row
