"""The one place where the bytes of a data file become lines of text."""

import bz2
import codecs
import contextlib
import gzip
import io
import itertools
import lzma
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

import chardet
from absl import logging

from bert_tf import storage
from bert_tf.errors import UserError

MAX_LINE_LENGTH = 16 << 20
MAX_DOCUMENT_LENGTH = 1 << 30  # A whole JSON file may be one line.
STANDARD_INPUT = "-"
BINARY_FORMATS = ("xlsx", "xlsm", "parquet", "xls", "ods", "numbers")
_COMPRESSIONS = ("gz", "bz2", "xz", "zst")
_SAMPLE_BYTES = 4 << 20
_CONTEXT_BYTES = 200
_LEAST_CONFIDENCE = 0.05  # chardet gives a sentence about 0.2, and a word or two less than this.
_BEYOND_ASCII = re.compile(rb"[\x80-\xff]|\x1b\$")  # ISO-2022 leaves ASCII by an escape.
_CUT_CHARACTER = re.compile(rb"[\xc2-\xf4][\x80-\xbf]{0,2}\Z")
_UNDECODED = re.compile("[\udc80-\udcff]")

Lines = Iterable[tuple[int, str]]  # Each with its number, from 1.


def read_lines(
    path: str,
    encoding: str | None = None,
    *,
    only_lf: bool = False,
    announced: set[str] | None = None,
    keeps_ends: bool = False,
) -> Iterator[tuple[int, str]]:
    """Streams numbered lines, without their ends and byte-order marks unless it `keeps_ends`.

    With `only_lf`, a CR ends no line and is dropped, as in Google's BERT code. Files that share
    an `announced` set give one warning between them for each encoding.
    """
    limit = MAX_DOCUMENT_LENGTH if format_of(path) == "json" else MAX_LINE_LENGTH
    announced = set() if announced is None else announced
    is_given = bool(encoding)
    newline = "\n" if only_lf or keeps_ends else None
    number = 0
    try:
        with _open(path) as file:
            encoding = encoding or _detect(file.peek(_SAMPLE_BYTES), path)
            is_guess = not is_given and not encoding.startswith("utf")
            if keeps_ends and encoding == "utf-8-sig":
                encoding = "utf-8"
            text = io.TextIOWrapper(file, encoding, "surrogateescape", newline)
            for number in itertools.count(1):
                line = text.readline(limit + 1)
                if not line:
                    return
                if len(line) > limit:
                    line = _finish_long_line(line, text, path, number)
                if not line.isascii():
                    if _UNDECODED.search(line):
                        raise UnicodeError
                    if is_guess and encoding not in announced:
                        announced.add(encoding)
                        _announce(path, number, line, encoding)
                if not keeps_ends:
                    line = line.removeprefix("\ufeff").removesuffix("\n").replace("\r", "")
                yield number, line
    except UnicodeError:
        raise UserError(
            f"{path}:{number}: this is not {encoding} text. Correct the line, save the file as "
            "UTF-8, or give --encoding, such as gb18030, big5 or cp1252."
        ) from None
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise UserError(f"{path} cannot be read ({error}). Check that it is whole.") from None


def read_text(path: str, encoding: str | None, announced: set[str] | None = None) -> str:
    """Every character of a file, for offsets that count its line ends too."""
    lines = read_lines(path, encoding, announced=announced, keeps_ends=True)
    return "".join(line for _, line in lines)


def format_of(path: str) -> str:
    """The ending of a file's name, under any compression: "csv" for a.CSV.gz."""
    stem, _, ending = path.lower().rpartition(".")
    return stem.rpartition(".")[2] if ending in _COMPRESSIONS else ending


def _finish_long_line(start: str, text: IO[str], path: str, number: int) -> str:
    """Only a first line may be so long, if it is a JSON document."""
    line = start
    limit = len(start) - 1
    if number == 1 and start[:100].lstrip("\ufeff ").startswith(("{", "[")):
        limit = MAX_DOCUMENT_LENGTH
        if not line.endswith("\n"):
            line += text.readline(limit + 1 - len(line))
    if len(line) > limit:
        raise UserError(
            f"{path}:{number}: the line is over {limit:,} characters. Put one record on each line."
        )
    return line


@contextlib.contextmanager
def _open(path: str) -> Iterator[io.BufferedReader]:
    file: Any
    if path == STANDARD_INPUT:
        file = open(sys.stdin.fileno(), "rb", buffering=0, closefd=False)  # noqa: SIM115
    else:
        file = storage.open_bytes(path)
    with file:
        yield io.BufferedReader(_unpacked(file, path.lower().rpartition(".")[2]), _SAMPLE_BYTES)


def _unpacked(file: Any, ending: str) -> Any:
    if ending == "gz":
        return gzip.open(file)
    if ending == "bz2":
        return bz2.open(file)
    if ending == "xz":
        return lzma.open(file)
    if ending == "zst":
        import pyarrow

        return pyarrow.CompressedInputStream(file, "zstd")
    return file


def _detect(sample: bytes, path: str) -> str:
    # chardet's prefer_superset would turn ISO-8859-5 into cp1251, whose letters have other codes.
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
    kept = []
    size = 0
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
    first = next(n for n, character in enumerate(line) if not character.isascii())
    start = max(first - 20, 0)
    shown = line[start : start + 60].strip()
    logging.warning(
        f"{path}:{number}: reading as {encoding}: {shown!r}. If that is garbled, give --encoding."
    )
