"""The corpora of the pre-training studies, gathered from public data sets."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path


def english(data: Path) -> Iterator[str]:
    """BBC news, Wikipedia, and SQuAD's articles."""
    for path in sorted(data.glob("bbc/*/*.txt")):
        yield path.read_text("utf-8", "ignore")
    yield from re.findall(r"<doc .*?>\n(.*?)</doc>", _read(data / "enwiki/wiki_00"), re.DOTALL)
    for part in ("valid", "test"):
        text = _read(data / f"wikitext-2/{part}.txt")
        for article in re.split(r"\n = [^=\n]+ = \n", text)[1:]:
            yield re.sub(r" @(.)@ ", r"\1", re.sub(r" = =.*\n|<unk> ", "", article))
    for part in "AB":
        for article in json.loads(_read(data / f"squad/dev-v1.1-part{part}.json"))["data"]:
            yield "\n".join(paragraph["context"] for paragraph in article["paragraphs"])


def chinese(data: Path) -> Iterator[str]:
    """Lu Xun's works, reviews, and the People's Daily."""
    yield from _in_runs(_read(data / "luxun/collected.md").split(), 20)
    reviews = _read(data / "chnsenticorp/train.tsv").splitlines()[1:]
    yield from _in_runs([row.partition("\t")[2] for row in dict.fromkeys(reviews)], 10)
    for part in ("dev", "test"):
        sentences = _read(data / f"peoples-daily-ner/example.{part}").split("\n\n")
        yield from _in_runs(["".join(row[:1] for row in s.split("\n")) for s in sentences], 20)


def write(documents: Iterable[str], path: Path) -> None:
    """A document on each line, and each only once."""
    documents = dict.fromkeys(documents)
    lines = (json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in documents)
    path.write_text("".join(lines), "utf-8")


def _in_runs(paragraphs: list[str], count: int) -> Iterator[str]:
    for start in range(0, len(paragraphs), count):
        yield "\n".join(paragraphs[start : start + count])


def _read(path: Path) -> str:
    return path.read_text("utf-8")
