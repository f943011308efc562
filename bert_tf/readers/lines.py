"""The one place where the bytes of a data file become lines of text."""

import bz2
import codecs
import contextlib
import gzip
import io
import itertools
import json
import re
import sys
import zlib
from collections.abc import Iterator
from typing import Any

import chardet
from absl import logging

from bert_tf import storage
from bert_tf.errors import UserError

MAX_LINE_LENGTH = 16 << 20
MAX_DOCUMENT_LENGTH = 1 << 30  # A whole JSON file may be one line.
MAX_JSON_DEPTH = 100
STANDARD_INPUT = "-"
BINARY_FORMATS = ("xlsx", "xlsm", "parquet", "xls", "ods", "numbers")
_SAMPLE_BYTES = 4 << 20
_CONTEXT_BYTES = 200
_LEAST_CONFIDENCE = 0.05  # chardet gives a sentence about 0.2, and a word or two less than this.
_BEYOND_ASCII = re.compile(rb"[\x80-\xff]|\x1b\$")  # ISO-2022 leaves ASCII by an escape.
_CUT_CHARACTER = re.compile(rb"[\xc2-\xf4][\x80-\xbf]{0,2}\Z")
_UNDECODED = re.compile("[\udc80-\udcff]")


def read_lines(
    path: str,
    encoding: str | None = None,
    *,
    only_lf: bool = False,
    limit: int | None = None,
    announced: set[str] | None = None,
) -> Iterator[tuple[int, str]]:
    """Streams numbered lines without their ends. `only_lf` drops every CR, as the original does.

    Files that share an `announced` set give one warning between them for each encoding.
    """
    is_document = format_of(path) == "json"
    number, limit = 0, limit or (MAX_DOCUMENT_LENGTH if is_document else MAX_LINE_LENGTH)
    announced = set() if announced is None else announced
    is_given = bool(encoding)
    try:
        with _open(path) as file:
            encoding = encoding or _detect(file.peek(_SAMPLE_BYTES), path)
            is_guess = not is_given and not encoding.startswith("utf")
            text = io.TextIOWrapper(file, encoding, "surrogateescape", "\n" if only_lf else None)
            for number in itertools.count(1):
                if not (line := text.readline(limit + 1)):
                    return
                if len(line) > limit:
                    raise UserError(
                        f"{path}:{number}: the line is over {limit:,} characters. "
                        "Put one record on each line."
                    )
                if not line.isascii():
                    if _UNDECODED.search(line):
                        raise UnicodeError
                    if is_guess and encoding not in announced:
                        announced.add(encoding)
                        _announce(path, number, line, encoding)
                yield number, line.removeprefix("\ufeff").removesuffix("\n").replace("\r", "")
    except UnicodeError:
        raise UserError(
            f"{path}:{number}: this is not {encoding} text. Correct the line, save the file as "
            "UTF-8, or give --encoding, such as gb18030, big5 or cp1252."
        ) from None
    except (EOFError, OSError, zlib.error) as error:
        raise UserError(f"{path} cannot be read ({error}). Check that it is whole.") from None


def format_of(path: str) -> str:
    """The ending of a file's name, under any compression: "csv" for a.CSV.gz."""
    return path.lower().removesuffix(".gz").removesuffix(".bz2").rpartition(".")[2]


def parse_json(
    text: str, path: str, line: int, remedy: str = "Write one JSON object on each line."
) -> Any:
    """Parses JSON that starts at `line`. Numbers stay as they were written."""
    try:
        value = json.loads(text, parse_int=str, parse_float=str, strict=False)
        if text.count("[") + text.count("{") > MAX_JSON_DEPTH:
            _check_depth(value)
        return value
    except json.JSONDecodeError as error:
        where = f"{path}:{line + error.lineno - 1}"
        raise UserError(f"{where}: {error.msg}. {remedy}") from None
    except RecursionError:
        raise UserError(
            f"{path}:{line}: the JSON is nested too deeply. Flatten it to {MAX_JSON_DEPTH} levels."
        ) from None


def _check_depth(value: Any, depth: int = 1) -> None:
    if isinstance(value, dict | list):
        if depth > MAX_JSON_DEPTH:
            raise RecursionError
        for part in value.values() if isinstance(value, dict) else value:
            _check_depth(part, depth + 1)


@contextlib.contextmanager
def _open(path: str) -> Iterator[io.BufferedReader]:
    file: Any
    if path == STANDARD_INPUT:
        file = open(sys.stdin.fileno(), "rb", buffering=0, closefd=False)  # noqa: SIM115
    else:
        file = storage.open_bytes(path)
    with file:
        unpack: Any = {"gz": gzip.open, "bz2": bz2.open}.get(path.lower().rpartition(".")[2])
        yield io.BufferedReader(unpack(file) if unpack else file, _SAMPLE_BYTES)


def _detect(sample: bytes, path: str) -> str:
    # Not prefer_superset: it turns ISO-8859-5 into cp1251, which orders its letters otherwise.
    found = chardet.detect(_evidence(sample), max_bytes=_SAMPLE_BYTES, compat_names=False)
    encoding = found["encoding"] or "utf-8"  # chardet names none for what looks like no text.
    if not encoding.startswith("utf"):
        _refuse_damaged_utf8(sample, path)
        if found["confidence"] < _LEAST_CONFIDENCE:
            raise UserError(
                f"{path} is not UTF-8, and has too little text to show what it is. Give "
                "--encoding, such as cp1252, gb18030 or big5, or save the file as UTF-8."
            )
    return encoding


def _evidence(sample: bytes) -> bytes:
    """The lines that tell encodings apart, and the first few others, which show the language.

    chardet weighs only the start of what it gets, and there lines of ASCII would drown the rest.
    ASCII alone is no evidence, and for none chardet answers UTF-8.
    """
    if sample.startswith((codecs.BOM_LE, codecs.BOM_BE)) or 0 in sample[:_CONTEXT_BYTES]:
        return sample  # UTF-16 and UTF-32 cannot be split into lines before they are decoded.
    if not _BEYOND_ASCII.search(sample[:-3] + _CUT_CHARACTER.sub(b"", sample[-3:])):
        return b""
    kept, size = [], 0
    for line in sample.splitlines(keepends=True):
        size += len(line)
        if size <= _CONTEXT_BYTES or _BEYOND_ASCII.search(line):
            kept.append(line)
    return b"".join(kept)


def _refuse_damaged_utf8(sample: bytes, path: str) -> None:
    """A few stray bytes make chardet name another encoding, which would garble all the rest."""
    text = sample.decode(errors="surrogateescape")
    strays = len(text) - len(sample.decode(errors="ignore"))
    beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
    if 0 < strays <= beyond_ascii / 2:
        before = _UNDECODED.split(text, maxsplit=1)[0]
        number = len(re.split(r"\r\n?|\n", before))
        raise UserError(
            f"{path}:{number}: this is not utf-8 text, though most of the file is. Correct the "
            "line, or give --encoding if the whole file has another."
        )


def _announce(path: str, number: int, line: str, encoding: str) -> None:
    start = max(next(n for n, character in enumerate(line) if not character.isascii()) - 20, 0)
    shown = line[start : start + 60].strip()
    logging.warning(
        "%s:%d: reading as %s: %r. If that is garbled, give --encoding.",
        *(path, number, encoding, shown),
    )
