"""Reads a corpus as a stream of sentences."""

import html
import itertools
from collections.abc import Iterable, Iterator

import sentencex

from bert_tf.errors import UserError
from bert_tf.pretraining.corpus.options import CorpusOptions
from bert_tf.readers import records
from bert_tf.readers.lines import read_lines

END = ""  # In a stream of sentences, the end of a document.
_SAMPLE_LINES = 100


def read_corpus(
    paths: Iterable[str], options: CorpusOptions, as_original: bool = False
) -> Iterator[str]:
    """In the original, a file's end does not end a document, and a lone CR ends no line."""
    for path in paths:
        yield from read_sentences(path, options, as_original)
        if not as_original or options.input_format == "files":
            yield END


def read_sentences(path: str, options: CorpusOptions, as_original: bool = False) -> Iterator[str]:
    numbered = read_lines(path, options.encoding, only_lf=as_original)
    lines = itertools.dropwhile(
        lambda line: not line[1], ((n, text.strip()) for n, text in numbered)
    )
    if (first := next(lines, None)) is None or first[0] > 1:
        yield END
    lines = itertools.chain([first] if first else [], lines)  # type: ignore[assignment]
    kind = options.input_format
    if kind == "auto":
        sample = list(itertools.islice(lines, _SAMPLE_LINES))
        lines = itertools.chain(sample, lines)  # type: ignore[assignment]
        kind = "jsonl" if records.is_json(sample, path) else "sentences"
        kind = "wikiextractor" if first and first[1].startswith("<doc ") else kind

    if kind != "jsonl" and options.text_column != CorpusOptions.text_column:
        raise UserError(
            f"{path} is read as prose, so --text_column would do nothing. Save the documents as "
            "JSON Lines, or drop the flag."
        )
    texts: Iterable[str] = (text for _, text in lines)
    if kind == "sentences":
        yield from texts
        return
    if kind == "files":
        texts = filter(None, texts)
    elif kind == "wikiextractor":
        texts = _wiki_paragraphs(texts)
    elif kind == "jsonl":
        texts = _json_paragraphs(lines, options.text_column, path)
    for paragraph in texts:
        if paragraph == END:
            yield END
        else:
            yield from filter(None, map(str.strip, sentencex.segment(options.language, paragraph)))


def _wiki_paragraphs(lines: Iterable[str]) -> Iterator[str]:
    is_title = False
    for line in filter(None, lines):
        if line == "</doc>":
            yield END
        elif not is_title and not line.startswith("<doc "):
            yield html.unescape(line)
        is_title = line.startswith("<doc ")


def _json_paragraphs(lines: Iterable[tuple[int, str]], field: str, path: str) -> Iterator[str]:
    key = field.strip().lower()
    for number, record in records.read_records(lines, path, lambda r: isinstance(r.get(key), str)):
        text = records.lower_keys(record).get(key) if isinstance(record, dict) else record
        if not isinstance(text, str):
            raise UserError(
                f"{path}:{number}: the record has no text under {field!r}. Name its field "
                "with --text_column."
            )
        yield from filter(str.strip, text.encode(errors="ignore").decode().split("\n"))
        yield END
