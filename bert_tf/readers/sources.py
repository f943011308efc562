"""Where rows come from: a file, a folder, a pipe, or a table in Python."""

import contextlib
import enum
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.readers import records
from bert_tf.readers.annotations import flattened
from bert_tf.readers.lines import BINARY_FORMATS, STANDARD_INPUT, format_of, read_lines
from bert_tf.readers.sheets import read_sheet

SAMPLE_ROWS = 100  # A layout is recognised from this many first rows.
_PARQUET_BATCH = 1024

NumberedRow = tuple[int, Any]  # A row's line, or its place counted from 1; and its content.


class Content(enum.Enum):
    """What each row of a source is."""

    LINE = enum.auto()  # A line of text.
    CELLS = enum.auto()  # A list of strings, from a spreadsheet.
    RECORD = enum.auto()  # A dict, from Parquet or from Python.
    DOCUMENT = enum.auto()  # A parsed JSON file, which is the only row.
    FOLDER = enum.auto()  # There are no rows. `folders.py` makes them from the files.


class Source:
    """Numbered rows, which are read once however often their start is looked at.

    Rows that are read inside `peeking()` are remembered, and the next reader gets them again. All
    others stream through, so a second pass over them opens the file again, which a pipe refuses.
    """

    def __init__(
        self,
        name: str,
        content: Content,
        read: Callable[[str | None], Iterator[NumberedRow]],
        *,
        path: str | None = None,
        file_format: str = "",
    ) -> None:
        """`read` takes --encoding. `name` is for messages; `path` is None unless it is on disk."""
        self.name = name
        self.path = path
        self.format = file_format
        self.content = content
        self._unparsed_content = content
        self._read = read
        self._remembered: list[NumberedRow] = []
        self._unread: Iterator[NumberedRow] | None = None  # None while a reader has the stream.
        self._was_opened = False
        self._is_all_remembered = False
        self._is_peeking = False

    def __str__(self) -> str:
        return self.name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Closes the file and frees what was remembered."""
        self.content = self._unparsed_content
        self._remembered = []
        self._unread = None
        self._is_all_remembered = False

    @contextlib.contextmanager
    def peeking(self) -> Iterator[None]:
        was_peeking = self._is_peeking
        self._is_peeking = True
        try:
            yield
        finally:
            self._is_peeking = was_peeking

    def rows(self, encoding: str | None) -> Iterator[NumberedRow]:
        """From the first row on."""
        return itertools.chain.from_iterable(self._stretches(encoding))

    def first_rows(self, encoding: str | None, count: int = SAMPLE_ROWS) -> list[NumberedRow]:
        with self.peeking():
            return list(itertools.islice(self.rows(encoding), count))

    def all_rows(self, encoding: str | None) -> list[NumberedRow]:
        """Remembers them, for a reader that makes several passes."""
        self._remembered.extend(self._take_unread(encoding))
        self._is_all_remembered = True
        return self._remembered

    def beginning(self, encoding: str | None, count: int | None, may_be_json: bool) -> "Source":
        """The first `count` rows, or all, as a source of their own. Here they stay unread."""
        if self.content is Content.FOLDER:
            return self
        if may_be_json:
            self._parse_document(encoding)  # It cannot be cut.
        rows = self.first_rows(encoding, count) if count else self.all_rows(encoding)
        return Source(self.name, self.content, lambda _: iter(rows), file_format=self.format)

    def records(
        self, encoding: str | None, is_record: records.IsRecord
    ) -> Iterator[NumberedRow] | None:
        """The rows of JSON, Parquet or Python; None if the source holds other lines, or cells.

        `is_record` tells a JSON file's only record from an object that holds all of them.
        """
        self._parse_document(encoding)
        if self.content is Content.RECORD:
            return self.rows(encoding)
        if self.content is Content.DOCUMENT:
            ((line, document),) = self.all_rows(encoding)
            return records.in_document(document, self.name, line, is_record)
        if self._has_json_lines(encoding):
            return records.on_lines(self.rows(encoding), self.name)
        return None

    def _has_json_lines(self, encoding: str | None) -> bool:
        if self.content is not Content.LINE:
            return False
        return records.is_json(self.first_rows(encoding), self.format)

    def _parse_document(self, encoding: str | None) -> None:
        """If the lines are one JSON value, that value takes their place as the only row."""
        if not self._has_json_lines(encoding):
            return
        with self.peeking():
            filled = (row for row in self.rows(encoding) if row[1].strip())
            first, *second = itertools.islice(filled, 2)
        number, line = first
        if second and records.is_whole_value(line):
            return
        lines = itertools.chain(self._remembered[number - 1 :], self._take_unread(encoding))
        text = "\n".join(line for _, line in lines)
        self._remembered = [(number, records.parse(text, self.name, number))]
        self._is_all_remembered = True
        self.content = Content.DOCUMENT

    def _stretches(self, encoding: str | None) -> Iterator[Iterable[NumberedRow]]:
        """What is remembered, and then the stream itself, so that a streamed row costs nothing."""
        position = 0
        while True:
            if position < len(self._remembered):
                stretch = self._remembered[position : position + SAMPLE_ROWS]
                position += len(stretch)
                yield stretch
            elif self._is_peeking and not self._is_all_remembered:
                self._remember_next(encoding)
            else:
                yield self._take_unread(encoding)
                return

    def _remember_next(self, encoding: str | None) -> None:
        # A stream that raises is not put back, so no later reader takes its end for the file's.
        unread = self._take_unread(encoding)
        row = next(unread, None)
        if row is None:
            self._is_all_remembered = True
        else:
            self._remembered.append(row)
            self._unread = unread

    def _take_unread(self, encoding: str | None) -> Iterator[NumberedRow]:
        """The rows after the remembered ones, for one reader alone."""
        if self._is_all_remembered:
            return iter(())
        if self._unread is not None:
            unread = self._unread
            self._unread = None
            return unread
        if self._was_opened and self.path and _is_pipe(self.path):
            raise UserError(f"{self.name} is a pipe, and is needed twice. Save it as a file.")
        self._was_opened = True
        return itertools.islice(self._read(encoding), len(self._remembered), None)


def open_source(
    path: str | Source, *, file_format: str | None = None, only_lf: bool = False
) -> Source:
    """Reads nothing yet. `file_format` overrules the name's ending. `only_lf` is `read_lines`'s."""
    if isinstance(path, Source):
        return path
    file_format = file_format or format_of(path)
    on_disk = functools.partial(Source, path, path=path, file_format=file_format)
    if storage.is_folder(path):
        return on_disk(Content.FOLDER, lambda _: _refuse_folder(path))
    if file_format in ("xlsx", "xlsm"):
        return on_disk(Content.CELLS, lambda _: read_sheet(path, SAMPLE_ROWS))
    if file_format == "parquet":
        return on_disk(Content.RECORD, lambda _: _read_parquet(path))
    if file_format in BINARY_FORMATS:
        raise UserError(f"{path}: this spreadsheet format is not read. Save it as xlsx or CSV.")
    read = functools.partial(read_lines, path, only_lf=only_lf, announced=set())
    return on_disk(Content.LINE, read)


def as_source(data: Any, name: str) -> Source:
    """From a path; or from a DataFrame, a dict of columns or a list of dicts, called `name`."""
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        return open_source(os.fspath(data))
    rows = _rows_in(data)
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise UserError(
            f"{name} must be a DataFrame, a dict of equally long columns, or a list of dicts; and "
            "not empty."
        )

    def read(_: str | None) -> Iterator[NumberedRow]:
        for number, row in enumerate(rows, 1):
            yield number, flattened(_as_in_json(row), name, number)

    return Source(name, Content.RECORD, read)


def _is_pipe(path: str) -> bool:
    return path == STANDARD_INPUT or storage.is_stream(path)


def _refuse_folder(path: str) -> Iterator[NumberedRow]:
    raise UserError(f"{path} is a folder. Name a file.")


def _read_parquet(path: str) -> Iterator[NumberedRow]:
    import pyarrow
    import pyarrow.parquet

    try:
        with storage.open_bytes(path) as file:
            batches = pyarrow.parquet.ParquetFile(file).iter_batches(_PARQUET_BATCH)
            yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a whole Parquet file ({error}). Copy it again.") from None


def _rows_in(data: Any) -> list[Any]:
    """An empty list if `data` is no table."""
    if hasattr(data, "to_dict") and hasattr(data, "columns"):
        return data.astype(object).where(data.notna(), None).to_dict("records")
    if not isinstance(data, Mapping):
        return list(data) if isinstance(data, Iterable) else []
    if any(isinstance(column, str) for column in data.values()):
        return []  # It would give a row for each character.
    try:
        return [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)]
    except (TypeError, ValueError):
        return []


def _as_in_json(value: Any) -> Any:
    """What the value would be if it were read from a JSON file, whose numbers stay text."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, Mapping):
        return {str(key): _as_in_json(part) for key, part in value.items()}
    if isinstance(value, set):
        value = sorted(value)
    if isinstance(value, list | tuple):
        return [_as_in_json(part) for part in value]
    is_nan = value != value
    return None if is_nan else str(value)
