"""Reads folders that have a file for each text: a folder per class, or brat's annotations."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence

from absl import logging

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.readers.example import Example
from bert_tf.readers.labels import folded
from bert_tf.readers.lines import read_lines, read_text
from bert_tf.readers.offsets import Annotated, Entity
from bert_tf.readers.options import TableOptions

_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")
# As in "T1<TAB>PER 0 4;10 14<TAB>Mira Holt", an entity in two parts.
_BRAT_ENTITY = re.compile(r"T\S*\s+(.+?)\s+(\d+ \d+(?:; ?\d+ \d+)*)(?:\s(.*))?")
_BRAT_OTHERS = tuple("REAMN#*")  # Relations, events, attributes, links, notes and equivalences.


def read_texts(folder: str, options: TableOptions, labelled: bool | None) -> Iterator[Example]:
    """A text's label is the name of its folder. Texts to predict may lie in `folder` itself."""
    entries = _entries(folder)
    classes = {path: _files_under(path) for path in entries if storage.is_folder(path)}
    if labelled and not classes:
        raise UserError(f"{folder} has no folder per class in it. Name a file, or add them.")
    if not labelled and list(options.keep_columns or ["file"]) not in (["file"], ["all"]):
        raise UserError(f"{folder} is a folder. Its only column to keep is --keep_columns=file.")
    paths = [path for entry in entries for path in classes.get(entry, [entry])]
    is_brat = _has_annotations(paths)
    if is_brat and labelled:
        raise UserError(f"{folder} holds brat's entities, and no classes. Use run_tagger.")
    if is_brat:
        paths = _brat_texts(paths)
    elif classes:
        for parent, files in classes.items():
            _refuse_inner_folders(parent, files)
        paths = list(itertools.chain(*classes.values()))
    if not paths:
        raise UserError(f"{folder} has no texts. Check that it is the right folder.")

    has_labels = bool(classes) and not is_brat and labelled is not False
    keeps_path = bool(options.keep_columns) and not labelled
    announced: set[str] = set()
    for path in paths:
        lines = read_lines(path, options.encoding, announced=announced)
        text = "\n".join(line for _, line in lines)
        label = os.path.basename(os.path.dirname(path)) if has_labels else None
        yield Example(text, None, label, path, kept=(("file", path),) if keeps_path else ())


def read_brat(folder: str, options: TableOptions) -> list[Annotated]:
    """Each NAME.txt that has a NAME.ann. There are none if the folder is not brat's."""
    paths = _files_under(folder)
    if not _has_annotations(paths):
        return []
    annotations = {path[:-4]: path for path in paths if path.lower().endswith(".ann")}
    texts = {path[:-4]: path for path in _brat_texts(paths)}
    orphans = annotations.keys() - texts.keys()
    if orphans:
        raise UserError(f"{annotations[min(orphans)]} has no .txt file beside it. Add the text.")
    unannotated = texts.keys() - annotations.keys()
    if unannotated:
        logging.warning(
            f"{folder}: {len(unannotated):,} of {len(texts):,} texts, such as "
            f"{texts[min(unannotated)]}, have no .ann file, and are left out. Give an empty one to "
            "a text that has no entities."
        )

    rows = []
    divided = []  # The files that have an entity in several parts, once for each.
    announced: set[str] = set()
    skipped = set(map(folded, options.skip_labels or ()))
    for name, path in annotations.items():
        entities = list(_brat_entities(path, options.encoding, announced))
        entities = [parts for parts in entities if folded(parts[0].label) not in skipped]
        text = _as_annotated(read_text(texts[name], options.encoding, announced), entities)
        entities = [_joined_over_spaces(parts, text) for parts in entities]
        divided += [path for parts in entities if len(parts) > 1]
        rows.append(Annotated(text, _without_shared_parts(entities), path))
    if divided:
        logging.warning(
            f"{divided[0]}: an entity is in several parts, with other words between. A tagger "
            "cannot join them, so each part is an entity of its own, unless it overlaps another. "
            f"{folder} has {len(divided):,} such entities."
        )
    return rows


def _entries(folder: str) -> list[str]:
    names = [name for name in storage.names_in(folder) if not name.startswith(".")]
    return [os.path.join(folder, name) for name in names if name.lower() not in _SYSTEM_FILES]


def _files_under(folder: str) -> list[str]:
    paths = []
    for path in _entries(folder):
        paths += _files_under(path) if storage.is_folder(path) else [path]
    return paths


def _refuse_inner_folders(folder: str, paths: Sequence[str]) -> None:
    """`paths` are all the files under a class's folder."""
    for path in paths:
        if os.path.dirname(path) != folder:
            inner = os.path.join(folder, path[len(folder) + 1 :].split(os.sep)[0])
            raise UserError(
                f"{inner} is a folder inside a class, so its texts would be left out. Name the "
                f"folder that holds the classes, such as {folder}, or move the texts up."
            )


def _has_annotations(paths: Sequence[str]) -> bool:
    return any(path.lower().endswith(".ann") for path in paths)


def _brat_texts(paths: Sequence[str]) -> list[str]:
    return [path for path in paths if path.lower().endswith(".txt")]


def _brat_entities(path: str, encoding: str | None, announced: set[str]) -> Iterator[list[Entity]]:
    """The parts of each entity. Most have one."""
    for number, line in read_lines(path, encoding, announced=announced):
        if not line.strip() or line.startswith(_BRAT_OTHERS):
            continue
        match = _BRAT_ENTITY.fullmatch(line)
        if not match:
            raise UserError(
                f"{path}:{number}: expected an entity such as 'T1<TAB>PER 0 3<TAB>Ada', not "
                f"{line!r:.60}. Correct the line."
            )
        label, places, quote = match.groups()
        edges = [tuple(map(int, place.split())) for place in places.split(";")]
        quotes = [quote]
        if len(edges) > 1:
            quotes = _quotes_of_parts(quote or "", [end - start for start, end in edges])
        parts = zip(edges, quotes, strict=True)
        yield [Entity(start, end, label, text) for (start, end), text in parts]


def _quotes_of_parts(quote: str, lengths: Sequence[int]) -> list[str | None]:
    """brat writes the parts with one space between them."""
    if len(quote) != sum(lengths) + len(lengths) - 1:
        return [None] * len(lengths)
    starts = itertools.accumulate((length + 1 for length in lengths), initial=0)
    return [quote[start : start + length] for start, length in zip(starts, lengths, strict=False)]


def _as_annotated(text: str, entities: Sequence[Sequence[Entity]]) -> str:
    """The text that the offsets count in.

    brat counts every character, but an editor or Git may have changed the line ends or added a
    byte-order mark since. The entities' own texts show which it was.
    """
    parts = [part for parts in entities for part in parts if part.text]

    def misfits(version: str) -> int:
        return sum(version[part.start : part.end] != part.text for part in parts)

    versions = []
    for whole in (text.removeprefix("\ufeff"), text):
        with_lf = whole.replace("\r\n", "\n")
        versions += [whole, with_lf, with_lf.replace("\n", "\r\n")]
    return min(versions, key=misfits).rstrip("\r\n")


def _joined_over_spaces(parts: Sequence[Entity], text: str) -> list[Entity]:
    """brat also divides an entity that only runs over the end of a line."""
    joined = [parts[0]]
    for part in parts[1:]:
        last = joined[-1]
        if last.end <= part.start and not text[last.end : part.start].strip():
            quote = f"{last.text} {part.text}" if last.text and part.text else None
            joined[-1] = last._replace(end=part.end, text=quote)
        else:
            joined.append(part)
    return joined


def _without_shared_parts(entities: Sequence[Sequence[Entity]]) -> list[Entity]:
    """In "left and right lung", the whole entity "right lung" keeps the word that both have."""
    kept = [parts[0] for parts in entities if len(parts) == 1]
    for part in (part for parts in entities if len(parts) > 1 for part in parts):
        if not any(part.start < other.end and other.start < part.end for other in kept):
            kept.append(part)
    return kept
