"""Fills in the report's page."""

import collections
import dataclasses
import heapq
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from absl import logging

from bert_tf import pages, storage
from bert_tf.outputs import Folder
from bert_tf.reports import closing, paths, pretraining_diagnosis
from bert_tf.reports.diagnosis import Diagnosis, Finding, diagnose
from bert_tf.reports.facts import Facts
from bert_tf.tasks import baseline
from bert_tf.tasks.review import Mistake, readable, rounded
from bert_tf.training.command_line import as_flags

REPORT = "report.html"
# The most that the page lists of each.
_MISTAKES = 200
_MISTAKES_OF_A_CLASS = 20
_FILTERS = 50
_CLASSES = 200
_PAIRS = 10
_CHARACTERS = 400  # Of a text, and around each place in it that a mistake is about.
_SUPPORT = 3  # The place of a class's number of rows among its scores.
# An experiment must not replace the model that is served.
_NOT_REPEATED = dict.fromkeys(("overwrite", "export_dir", "model_name"))


class ListedMistake(NamedTuple):
    mistake: Mistake
    filters: Sequence[int]  # The filters that show it: 0 is all classes, and then one for each.


def write(folder: Folder, facts: Facts) -> str:
    """Returns the lines that the command should end with."""
    file = REPORT
    if facts.evaluated and storage.exists(folder.path_of(file)):
        file = f"report-{facts.evaluated}.html"
    if facts.pretraining:
        diagnosis = pretraining_diagnosis.diagnose(facts, facts.pretraining)
    else:
        diagnosis = diagnose(facts)
    shown_command = facts.command._replace(flags=paths.shown_flags(facts.command.flags))
    html = _render(dataclasses.replace(facts, command=shown_command), diagnosis, folder.path)
    with folder.writing(file) as output:
        output.write(html)

    if facts.standings:
        logging.info("%s", facts.standings)
    if paths.ELIDED in shown_command.text:  # The page's commands cannot be run as they stand.
        for finding, new_folder in zip(diagnosis.findings, _unused(folder.path), strict=False):
            command = next_command(facts, finding, new_folder)
            if command:
                logging.info("%s. To try the report's advice:\n  %s", finding.title, command)
    return closing.lines(facts, diagnosis, folder.path, folder.path_of(file))


def _render(facts: Facts, diagnosis: Diagnosis, output_dir: str) -> bytes:
    from bert_tf.reports.charts import charts  # It loads matplotlib.

    classes = facts.review.classes if facts.review else {}
    mistakes = facts.review.mistakes if facts.review else ()
    by_class = collections.Counter(name for mistake in mistakes for name in mistake.classes)
    filters = by_class.most_common(_FILTERS)
    counts_all = facts.settings.get("label_type") == "multi"  # As its macro F1 does.
    occurring = [
        (n, row) for n, row in classes.items() if counts_all or row[_SUPPORT] or by_class[n]
    ]
    listed = _listed(mistakes, [name for name, _ in filters])
    thresholds = facts.settings.get("thresholds") or ()
    pairs = collections.Counter(
        (m.expected, m.found) for m in mistakes if m.classes == (m.expected, m.found)
    )
    commands = [
        next_command(facts, finding, paths.shown(new_folder))
        for finding, new_folder in zip(diagnosis.findings, _unused(output_dir), strict=False)
    ]
    sample = facts.training.sample if facts.training else None
    scored = [one for one in (facts.dev, facts.folds, facts.test, sample) if one]
    return pages.render(
        "reports/report.html",
        facts=facts,
        run_name=os.path.basename(os.path.abspath(output_dir)),
        readable=readable,
        rounded=rounded,
        excerpt=excerpt,
        thresholds=dict(zip(facts.settings.get("labels", ()), thresholds, strict=False)),
        class_count=len(occurring),
        shown=paths.shown_list,
        has_elided_paths=paths.ELIDED in facts.command.text,
        baseline_rows=baseline.MOST_ROWS,
        diagnosis=diagnosis,
        commands=commands,
        scored=scored,
        score_names=list(dict.fromkeys(name for one in scored for name in one.scores)),
        charts=list(charts(facts)),
        classes=heapq.nlargest(_CLASSES, occurring, key=lambda item: item[1][_SUPPORT]),
        pairs=pairs.most_common(_PAIRS) if len(classes) > 6 else (),
        filters=filters,
        listed=listed,
        listed_counts=collections.Counter(number for one in listed for number in one.filters),
    )


def excerpt(text: str, places: Sequence[int] = ()) -> str:
    """A long text's beginning; or, if some of these places lie beyond that, what is around them."""
    half = _CHARACTERS // 2
    is_seen = len(text) <= _CHARACTERS or all(place < half for place in places)
    starts = [0] if is_seen else sorted(max(0, place - half) for place in places[:3])
    shown, reached = "", 0
    for start in starts:
        shown += (" … " if start > reached else "") + text[
            max(start, reached) : start + _CHARACTERS
        ]
        reached = start + _CHARACTERS
    return (shown + (" …" if reached < len(text) else "")).strip()


def next_command(facts: Facts, finding: Finding, output_dir: str) -> str:
    """The command that tries a finding's remedy; or only its flags, if it cannot be repeated."""
    if facts.command.name and facts.command.changed(finding.changes) == facts.command:
        return ""
    if not (facts.training and facts.training.can_repeat):
        return as_flags(finding.changes)
    changes = {**_NOT_REPEATED, **finding.changes, "output_dir": output_dir}
    if "dev_fraction" in changes and "do_train" in facts.command.flags:
        changes["do_eval"] = True
    return facts.command.changed(changes).text


def _unused(folder: str) -> Iterator[str]:
    """Names for new folders beside this one: run-2, run-3 and so on."""
    folder = folder.rstrip("/")
    folder = os.path.abspath(folder) if os.path.basename(folder) in (".", "..") else folder
    names = (f"{re.sub(r'-[2-9]$', '', folder)}-{number}" for number in itertools.count(2))
    return (name for name in names if name != folder and not storage.exists(name))


def _listed(mistakes: Sequence[Mistake], classes: Sequence[str]) -> list[ListedMistake]:
    """The most confident mistakes of all, and those of each class."""
    numbers = {name: number for number, name in enumerate(classes, 1)}
    room = dict.fromkeys(numbers.values(), _MISTAKES_OF_A_CLASS) | {0: _MISTAKES}
    listed = []
    for mistake in sorted(mistakes, key=lambda m: -m.confidence):
        own = [0, *(numbers[name] for name in mistake.classes if name in numbers)]
        shown = [number for number in own if room[number]]
        if shown:
            listed.append(ListedMistake(mistake, shown))
            room |= {number: room[number] - 1 for number in shown}
    return listed
