"""The model beside the baselines, on the same held-out rows."""

from collections.abc import Mapping
from typing import NamedTuple

from bert_tf.reports import noise
from bert_tf.tasks.review import readable
from bert_tf.tasks.table import scoring_of
from bert_tf.tasks.task import Arrays, Examples, Task

MODEL = "This model"


class Contender(NamedTuple):
    estimate: noise.Estimate
    scores: Mapping[str, float]
    lead: noise.Difference  # How far the model is ahead of this one.


class Standings(NamedTuple):
    measure: str
    rows: int
    contenders: Mapping[str, Contender]  # The model first.
    learned_rows: int = 0  # How many of the rows the model has learned. With 0, they are held out.
    knows_learned_rows: bool = True

    @property
    def described_rows(self) -> str:
        if self.learned_rows:
            return f"{self.rows:,} rows, of which the model has learned {self.learned_rows:,}"
        if not self.knows_learned_rows:
            return f"{self.rows:,} rows, some of which the model may have learned"
        return f"{self.rows:,} held-out rows"

    @property
    def rival(self) -> tuple[str, Contender]:
        """The baseline that the model leads by least."""
        _, *baselines = self.contenders.items()
        return min(baselines, key=lambda item: item[1].lead.gain)

    @property
    def verdict(self) -> str:
        """A sentence that says how the model compares with the best baseline."""
        name, rival = self.rival
        own = readable(self.contenders[MODEL].estimate.mean)
        other = readable(rival.estimate.mean)
        how, end = {
            "better": ("better than", "."),
            "worse": ("worse than", "."),
            "within noise": ("level with", f", which on {self.rows:,} rows may be luck."),
        }[rival.lead.verdict]
        return (
            f"It is {how} the best simple method, {name.replace('The ', 'the ')}: "
            f"{self.measure} {own} against {other}{end}"
        )

    def __str__(self) -> str:
        listed = "; ".join(f"{name} {one.estimate}" for name, one in self.contenders.items())
        return f"{self.measure.capitalize()} on {self.described_rows}: {listed}."


def rank(
    task: Task,
    examples: Examples,
    answers: Arrays,
    baselines: Mapping[str, Arrays],
    learned_rows: int = 0,
    knows_learned_rows: bool = True,
) -> Standings | None:
    if not baselines:
        return None
    scoring = scoring_of(task)
    own = scoring.row_scores(examples, answers)
    contenders = {}
    for name, found in {MODEL: answers, **baselines}.items():
        rows = scoring.row_scores(examples, found)
        all_scores = scoring.score(examples, found)
        scores = {metric: all_scores[metric] for metric in scoring.metrics if metric != own.name}
        contenders[name] = Contender(noise.estimate(rows), scores, noise.difference(own, rows))
    return Standings(own.name, len(examples), contenders, learned_rows, knows_learned_rows)
