"""Reads tagged sentences, from columns, JSON or a table. An example's spans are its words."""

import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Sequence

from absl import logging

from bert_tf.errors import UserError
from bert_tf.readers import (
    column_names,
    conll,
    folders,
    labels,
    offsets,
    tables,
    tagged_records,
    tags,
)
from bert_tf.readers.cells import Row, is_filled, key_of
from bert_tf.readers.example import Example, Span
from bert_tf.readers.options import TableOptions
from bert_tf.readers.sources import SAMPLE_ROWS, Content, Source, open_source
from bert_tf.readers.texts import read_examples

_TITLE_ROWS = 5  # The header is looked for among this many first rows.
_ANY_SEPARATOR = re.compile(r'"?\s*[\t,;|]\s*"?')


def read(
    source: str | Source,
    options: TableOptions,
    labelled: bool | None,
    names: Sequence[str] | None = None,
) -> list[Example]:
    """Entity tags come back in BIO. `names` stand for numbered tags. Text to tag may be raw.

    If `labelled` is None, the tags are read where the file has any.
    """
    source = open_source(source)
    if source.format == "spacy":
        raise UserError(f"{source}: spaCy's binary files are not read. Save each Doc's to_json().")
    if source.format == "ann":
        raise UserError(f"{source} is one of brat's files. Name the folder that holds them.")
    if source.content is Content.LINE:
        source.all_rows(options.encoding)  # Several layouts are tried on them.
    examples = _sentences(source, options, bool(labelled))
    if examples is None:
        examples = list(read_examples(source, options, labelled=False))
    if not examples:
        raise UserError(f"{source} has no sentences. Check that it is the right file.")
    examples = conll.join_characters(examples)
    if labelled is None:
        return _with_tags(examples, source, options, names)
    if labelled:
        examples = _in_one_scheme(examples, options, names)
        _describe(examples, source.name)
    return examples


def as_conll(examples: Sequence[Example], predicted: Sequence[Sequence[str]]) -> str:
    lines = []
    for example, row in zip(examples, predicted, strict=True):
        for word, tag in zip(example.spans or (), row, strict=True):
            lines.append(f"{example.text[word.start : word.end]}\t{tag}\n")
        lines.append("\n")
    return "".join(lines)


def _sentences(
    source: Source, options: TableOptions, labelled: bool | None
) -> list[Example] | None:
    """None for raw text. With `labelled` None, that is any source without a place for tags."""
    wants_tags = labelled is not False
    if source.content is Content.FOLDER:
        annotated = folders.read_brat(source.name, options) if wants_tags else []
        if labelled and not annotated:
            raise UserError(f"{source} is a folder without brat's .ann files. Name a file.")
        return offsets.as_examples(annotated, options) or None
    is_record = functools.partial(tagged_records.is_record, text_column=options.text_column)
    found = source.records(options.encoding, is_record)
    if found is not None:
        return tagged_records.read(found, options, wants_tags, source.name)
    return _of_columns(source, options, labelled)


def _of_columns(
    source: Source, options: TableOptions, labelled: bool | None
) -> list[Example] | None:
    """From a table with a header, or else from CoNLL's columns."""
    wants_tags = labelled is not False
    typed = [name for name in (options.text_column, options.label_column) if name]
    named = {key_of(name) for name in typed if not _is_index(name)}

    def is_header(cells: Sequence[str]) -> bool:
        keys = set(map(key_of, cells))
        is_named = bool(named) and all({name, name.partition(".")[0]} & keys for name in named)
        return options.header and (is_named or tagged_records.is_header(cells))

    lines = source.all_rows(options.encoding) if source.content is Content.LINE else []
    first = [line for _, line in lines[:SAMPLE_ROWS] if line.strip()][:_TITLE_ROWS]
    has_header = any(is_header(_ANY_SEPARATOR.split(line.strip('"'))) for line in first)
    is_table = source.content is Content.CELLS or source.format == "csv" or has_header
    if options.column_separator:
        is_table = options.column_separator != "space"
    has_comments = any(line.startswith("## ") for line in first)
    if options.column_separator == "tab" and has_comments and not has_header:
        is_table = False  # KLUE's layout, whose comments and bare quotes no table has.
    if is_table:
        table = tables.read_table(source, options, tagged_records.NAMES | named)
        rows = [(number, cells if is_filled(cells) else []) for number, cells in table.rows]
    else:
        rows = conll.split_lines(lines)

    filled = list(itertools.islice((n for n, (_, cells) in enumerate(rows) if cells), _TITLE_ROWS))
    headers = [n for n in filled if is_header(rows[n][1])]
    if headers:
        found = tables.named_rows(rows[headers[0] :], source.name)
        return tagged_records.read(found, options, wants_tags, source.name)
    if not labelled and not _holds_words(rows, is_table):
        return None
    if labelled is None and next(len(cells) for _, cells in rows if cells) < 2:
        return None
    if options.keep_columns and not wants_tags:
        raise UserError(
            f"{source} has a word on each line, so --keep_columns cannot apply. Drop it."
        )
    return conll.read_columns(rows, options, wants_tags, source.name)


def _holds_words(rows: list[Row], is_table: bool) -> bool:
    """A table of raw texts may have empty rows and a short first column too."""
    if not conll.has_columns(rows):
        return False
    first, *others = (cells for _, cells in rows if cells)
    if len(first) > 1 and (is_table or column_names.ANY_TEXT.intersection(map(key_of, first))):
        return tags.mark_entities(cells[-1] for cells in (first, *others))
    return True


def _is_index(name: str) -> bool:
    return name.removeprefix("-").isdecimal()


def _with_tags(
    examples: list[Example], source: Source, options: TableOptions, names: Sequence[str] | None
) -> list[Example]:
    """Tags that cannot be read, or that are all O, do not stop prediction."""
    try:
        found = conll.join_characters(_sentences(source, options, None) or [])
        found = _in_one_scheme(found, options, names)
    except tagged_records.UntaggedError:
        return examples
    except UserError as error:
        logging.warning("The file's tags are not read, so it is not scored. %s", error)
        return examples
    has_tags = any(word.label.strip("O_-") for e in found for word in e.spans or ())
    if not has_tags or len(found) != len(examples):
        return examples
    return [dataclasses.replace(a, kept=b.kept) for a, b in zip(found, examples, strict=True)]


def _in_one_scheme(
    examples: Sequence[Example], options: TableOptions, names: Sequence[str] | None
) -> list[Example]:
    """Rewrites the file's tags as names, in BIO, with one spelling for each type of entity."""
    first = {span.label: e for e in reversed(examples) for span in e.spans or ()}  # Of each tag.
    meaning = {tag: tag for tag in first}
    if first and all(map(str.isdecimal, first)):
        if not names:
            file = examples[0].file
            raise UserError(f"{file}: the tags are numbers. Give their names in order in --labels.")
        meaning |= {str(number): name for number, name in enumerate(names)}
    meaning = dict(zip(meaning, tags.prefixed(list(meaning.values())), strict=True))
    skipped = set(map(labels.folded, options.skip_labels or ()))
    if any(meaning[tag].startswith(("B-", "I-")) for tag in first):
        meaning |= {tag: "O" for tag in first if labels.folded(tag) in skipped}
        for tag, example in first.items():
            _check_entity_tag(meaning[tag], example.where)
    plain = [tag for tag in first if not tags.are_entities([meaning[tag]])]
    if not plain:
        spellings = _spellings(examples, meaning, first, names or ())
        for tag in first:
            entity_type = tags.parse(meaning[tag])[0]
            if entity_type:
                is_skipped = labels.folded(entity_type) in skipped
                meaning[tag] = "O" if is_skipped else meaning[tag][:2] + spellings[entity_type]
    elif options.skip_labels:
        raise UserError(f"--skip_labels leaves out entities, and {examples[0].file} has none.")
    return [_retagged(example, meaning, is_bio=not plain) for example in examples]


def _check_entity_tag(tag: str, where: str) -> None:
    if not tags.are_entities([tag]):
        fault = "has no prefix such as B-. Add it"
    elif re.search(r"[,|;][BI]-", tag):
        fault = "is several tags. Keep one"
    else:
        return
    if "," not in tag:  # The flag would take it for two tags.
        fault += f", or give --skip_labels={tag:.40} to read it as O"
    raise UserError(f"{where}: in this sentence the tag {tag!r:.40} {fault}.")


def _spellings(
    examples: Sequence[Example],
    meaning: dict[str, str],
    first: dict[str, Example],
    names: Sequence[str],
) -> dict[str, str]:
    """The usual spelling of each type of entity. Those that `names` spell out stay apart."""
    counts = collections.Counter[str]()
    places: dict[str, str] = {}
    every = collections.Counter(word.label for e in examples for word in e.spans or ())
    for tag, count in every.items():
        entity_type = tags.parse(meaning[tag])[0]
        if entity_type:
            counts[entity_type] += count
            places.setdefault(entity_type, first[tag].where)
    listed = {tags.parse(name)[0] for name in names}
    usual: dict[str, str] = {}
    spellings = {}
    for written in sorted(counts, key=lambda written: (written not in listed, -counts[written])):
        chosen = usual.setdefault(labels.folded(written), written)
        spellings[written] = written if written in listed else chosen
        if spellings[written] != written:
            logging.warning(f"{places[written]}: reading the type {written!r} as {chosen!r}.")
    return spellings


def _retagged(example: Example, meaning: dict[str, str], is_bio: bool) -> Example:
    words = example.spans or ()
    row = [meaning[word.label] for word in words]
    pairs = zip(words, tags.to_bio(row) if is_bio else row, strict=True)
    spans = [w if w.label == tag else Span(w.start, w.end, tag) for w, tag in pairs]
    return dataclasses.replace(example, spans=spans)


def _describe(examples: Sequence[Example], file: str) -> None:
    counts = collections.Counter(word.label for e in examples for word in e.spans or ())
    words = counts.total()
    what = "Tags"
    if tags.are_entities(counts):
        what = "Entities"
        counts = collections.Counter({t[2:]: n for t, n in counts.items() if t.startswith("B-")})
    elif 2 * (counts["O"] + counts["o"]) > words:
        logging.warning(
            "%s: the tags have no prefix, so each word is judged alone. If they mark entities, "
            "write them as B-X and I-X.",
            file,
        )
    listed = labels.counted(counts)
    logging.info(f"{file}: {len(examples):,} sentences, {words:,} words. {what}: {listed}")
