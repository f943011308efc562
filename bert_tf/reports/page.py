"""Fills in the report's page."""

import collections
import dataclasses
import functools
import heapq
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from absl import logging

from bert_tf import pages, storage
from bert_tf.outputs import Folder
from bert_tf.reports import paths
from bert_tf.reports.diagnosis import Finding, diagnose
from bert_tf.reports.facts import Facts
from bert_tf.tasks import baseline
from bert_tf.tasks.review import Mistake, readable
from bert_tf.training.command_line import as_flags

REPORT = "report.html"
_MISTAKES, _MISTAKES_OF_A_CLASS, _FILTERS, _CLASSES, _PAIRS = 20, 10, 50, 200, 10
# An experiment must not replace the model that is served.
_NOT_REPEATED = dict.fromkeys(("overwrite", "export_dir", "model_name"))


class Listed(NamedTuple):
    mistake: Mistake
    filters: Sequence[int]  # Those that show it: 0 for all classes, and then one for each.


def write(folder: Folder, facts: Facts) -> None:
    from bert_tf.reports.charts import charts

    file = REPORT
    if facts.evaluated and storage.exists(folder.path_of(file)):
        file = f"report-{facts.evaluated}.html"
    review, diagnosis = facts.review, diagnose(facts)
    classes, mistakes = (review.classes, review.mistakes) if review else ({}, ())
    filters = collections.Counter(name for m in mistakes for name in m.classes).most_common(
        _FILTERS
    )
    held_out = [(name, row) for name, row in classes.items() if row[3]]
    pairs = collections.Counter(
        (m.expected, m.found) for m in mistakes if m.classes == (m.expected, m.found)
    )
    typed, shown = facts, facts.command._replace(flags=paths.shown_flags(facts.command.flags))
    facts = dataclasses.replace(facts, command=shown)
    new_folders = map(paths.shown, _unused(folder.path))
    commands = map(functools.partial(next_command, facts), diagnosis.findings, new_folders)
    scored = [*filter(None, (facts.dev, facts.test, facts.training and facts.training.sample))]
    html = pages.render(
        "reports/report.html",
        facts=facts,
        readable=readable,
        shown=paths.shown_list,
        has_elided_paths=paths.ELIDED in shown.text,
        baseline_rows=baseline.MOST_ROWS,
        diagnosis=diagnosis,
        commands=list(commands),
        scored=scored,
        score_names=list(dict.fromkeys(name for one in scored for name in one.scores)),
        charts=list(charts(facts)),
        classes=heapq.nlargest(_CLASSES, held_out, key=lambda item: item[1][3]),
        pairs=pairs.most_common(_PAIRS) if len(classes) > 6 else (),
        filters=filters,
        listed=_listed(mistakes, [name for name, _ in filters]),
    )
    with folder.writing(file) as output:
        output.write(html)
    if facts.standings:
        logging.info("%s", facts.standings)
    titles = " ".join(f"{finding.title}." for finding in diagnosis.findings)
    logging.info("Wrote %s%s", folder.path_of(file), f", which finds: {titles}" if titles else "")
    if paths.ELIDED in shown.text:  # The page's commands cannot be run as they stand.
        for finding, new_folder in zip(diagnosis.findings, _unused(folder.path), strict=False):
            if command := next_command(typed, finding, new_folder):
                logging.info("%s. To try the report's advice:\n  %s", finding.title, command)


def next_command(facts: Facts, finding: Finding, output_dir: str) -> str:
    """Only the flags, if the run's own command cannot be repeated."""
    if facts.command.name and facts.command.changed(finding.changes) == facts.command:
        return ""
    if not (facts.training and facts.training.can_repeat):
        return as_flags(finding.changes)
    changes = {**_NOT_REPEATED, **finding.changes, "output_dir": output_dir}
    if "dev_fraction" in changes and "do_train" in facts.command.flags:
        changes["do_eval"] = True
    return facts.command.changed(changes).text


def _unused(folder: str) -> Iterator[str]:
    """run-2, run-3 and so on."""
    folder = folder.rstrip("/")
    folder = os.path.abspath(folder) if os.path.basename(folder) in (".", "..") else folder
    names = (f"{re.sub(r'-[2-9]$', '', folder)}-{number}" for number in itertools.count(2))
    return (name for name in names if name != folder and not storage.exists(name))


def _listed(mistakes: Sequence[Mistake], classes: Sequence[str]) -> list[Listed]:
    """The most confident of all, and of each class."""
    numbers = {name: number for number, name in enumerate(classes, 1)}
    room = dict.fromkeys(numbers.values(), _MISTAKES_OF_A_CLASS) | {0: _MISTAKES}
    listed = []
    for mistake in sorted(mistakes, key=lambda m: -m.confidence):
        own = [0, *(numbers[name] for name in mistake.classes if name in numbers)]
        if shown := [number for number in own if room[number]]:
            listed.append(Listed(mistake, shown))
            room |= {number: room[number] - 1 for number in shown}
    return listed
