"""Turns the rows of a corpus into a stream of sentences."""

import dataclasses
import html
import re
from collections.abc import Iterable, Iterator

import sentencex

from bert_tf.errors import UserError
from bert_tf.pretraining.corpus.held_out import END, WHOLE, Part
from bert_tf.pretraining.corpus.options import CorpusOptions
from bert_tf.readers import column_names, records
from bert_tf.readers.options import TableOptions
from bert_tf.readers.sources import Content, Source, open_source
from bert_tf.readers.texts import peek_at_columns, read_examples

_LONGEST_SENTENCE = 300  # Bytes. A longer line of prose is taken for a paragraph.
_HEADING = re.compile(r"(= ?)+[^=].*?( ?=)+")
_TITLE = re.compile(r"= ?[^= ].*[^= ] ?=")


def read_corpus(
    paths: Iterable[str], options: CorpusOptions, as_original: bool = False, part: Part = WHOLE
) -> Iterator[str]:
    """In Google's BERT code, a file's end does not end a document, and a lone CR ends no line."""
    for path in paths:
        yield from part.of(read_sentences(path, options, as_original))
        if not as_original or options.input_format == "files":
            yield END


def read_sentences(path: str, options: CorpusOptions, as_original: bool = False) -> Iterator[str]:
    file_format = "jsonl" if options.input_format == "jsonl" else None
    source = open_source(path, file_format=file_format, only_lf=as_original)
    layout = _layout_of(source, options)
    if layout == "table":
        paragraphs = _table_paragraphs(source, options)
    elif options.text_column not in (None, "text"):
        raise UserError(
            f"{path} is read as prose, so --text_column would do nothing. Save the documents as a "
            "table or as JSON Lines, or drop the flag."
        )
    else:
        paragraphs = (line.strip() for _, line in source.rows(options.encoding))
    if options.input_format == "sentences" or (layout == "sentences" and as_original):
        yield from paragraphs
        return
    if layout == "files":
        paragraphs = filter(None, paragraphs)
    elif layout == "wikiextractor":
        paragraphs = _wiki_paragraphs(paragraphs)
    elif layout == "wikitext":
        paragraphs = _wikitext_paragraphs(paragraphs)
    for paragraph in paragraphs:
        if paragraph == END or (layout == "sentences" and _is_short(paragraph)):
            yield paragraph
        else:
            yield from filter(None, map(str.strip, sentencex.segment(options.language, paragraph)))


def _is_short(line: str) -> bool:
    return len(line.encode(errors="ignore")) <= _LONGEST_SENTENCE


def _layout_of(source: Source, options: CorpusOptions) -> str:
    """A value of --input_format, or "table" for any source that has a document in each row."""
    if source.content is not Content.LINE or options.input_format == "jsonl":
        return "table"
    if options.text_column:
        names = peek_at_columns(source, _as_table(options), ())
        if column_names.name_of(options.text_column, names) in names:
            return "table"
    if options.input_format != "auto":
        return options.input_format
    sample = source.first_rows(options.encoding)
    first = next((line.strip() for _, line in sample if line.strip()), "")
    if first.startswith("<doc "):
        return "wikiextractor"
    if _TITLE.fullmatch(first):
        return "wikitext"
    if records.is_json(sample, source.format):
        return "table"
    if source.format in ("csv", "tsv") and peek_at_columns(source, _as_table(options), ()) != [""]:
        return "table"
    return "sentences"


def _as_table(options: CorpusOptions) -> TableOptions:
    return TableOptions(options.text_column, pair_column="none", encoding=options.encoding)


def _table_paragraphs(source: Source, options: CorpusOptions) -> Iterator[str]:
    table = _as_table(options)
    names = peek_at_columns(source, table, ())
    if not names:  # One empty file among many is no fault.
        return
    column = options.text_column or column_names.first_of(column_names.TEXT, names)
    if not column and names != [""]:
        raise UserError(
            f"{source} has no column named text. Name the documents' column in --text_column; or "
            "if the file is no table, give --input_format=sentences or paragraphs."
        )
    for document in read_examples(source, dataclasses.replace(table, text_column=column), False):
        text = document.text.encode(errors="ignore").decode()  # JSON may hold half a character.
        yield from filter(str.strip, text.split("\n"))
        yield END


def _wikitext_paragraphs(lines: Iterable[str]) -> Iterator[str]:
    """`= Title =` starts a document. Blank lines stand around its headings, and end nothing."""
    for line in filter(None, lines):
        if _TITLE.fullmatch(line):
            yield END
        elif not _HEADING.fullmatch(line):
            yield line


def _wiki_paragraphs(lines: Iterable[str]) -> Iterator[str]:
    is_title = False
    for line in filter(None, lines):
        if line == "</doc>":
            yield END
        elif not is_title and not line.startswith("<doc "):
            yield html.unescape(line)
        is_title = line.startswith("<doc ")
