"""What pre-training achieved: the scores beside those from before it, and the report's facts."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from bert_tf.checkpoints.fingerprints import digest
from bert_tf.pretraining.evaluation import Evaluation
from bert_tf.pretraining.options import PretrainOptions
from bert_tf.pretraining.record_files import RecordFiles
from bert_tf.pretraining.stream_position import sizes_of
from bert_tf.reports.facts import Facts, PretrainingFacts, Scored, is_of_training, name_of
from bert_tf.training.history import History
from bert_tf.training.run import Run

_COMPARED = ("mask_token_loss", "mask_token_accuracy", "general_text_loss")


class Outcome:
    def __init__(
        self, options: PretrainOptions, run: Run, files: RecordFiles, evaluation: Evaluation
    ) -> None:
        self._options = options
        self._run = run
        self._files = files
        self._evaluation = evaluation
        # Scores from before count only while the same records are scored.
        drawn = None if options.records.eval_file else _draws(options)
        self._scored = digest([sizes_of(files.scored.paths), repr(drawn).encode()])

    def note_start(self) -> None:
        """Call it before the first step. The history keeps what it finds."""
        scores = self._evaluation.scores()
        if self._run.weights.tensors:
            scores |= self._on_general_text()
        guesses = self._evaluation.guesses
        self._run.history.start = {"records": self._scored, "scores": scores, "guesses": guesses}

    def scores(self, step: int) -> dict[str, float]:
        """The lines of `eval_results.txt`, for the model as it is now."""
        history = self._run.history
        is_fresh = bool(self._evaluation.guesses) and step in history.scores
        scores = dict(history.scores[step]) if is_fresh else self._evaluation.scores()
        before = self._start.get("scores", {})
        if "general_text_loss" in before:
            scores |= self._on_general_text()
        scores |= {f"before_{name}": before[name] for name in _COMPARED if name in before}
        if step in history.pace:
            scores["tokens_per_second"] = history.pace[step]["tokens_per_second"]
        return scores

    def facts(self, step: int, scores: Mapping[str, float], passes: float, since: int) -> Facts:
        """`since` is the step at which the run began on its present records."""
        options, history = self._options, self._run.history
        is_of_the_run = options.run.do_train and (
            not scores or is_of_training(history, step, scores)
        )
        curve = {0: self._start["scores"]} if self._start and not since else {}
        curve |= {at: values for at, values in history.scores.items() if at > since}
        tokenizer = self._run.weights.tokenizer
        gaps = []
        if scores and tokenizer:
            gaps = list(self._evaluation.gaps(tokenizer.vocabulary, self._start.get("guesses", ())))
        pretraining = PretrainingFacts(
            is_new=not self._run.weights.tensors or options.objective.head_start,
            has_recipe=options.has_recipe,
            learning_rate=options.train.learning_rate,
            passes=passes,
            scores=scores,
            held_out_losses={
                at: values["mask_token_loss"]
                for at, values in curve.items()
                if is_of_the_run and not self._files.is_trained_on and "mask_token_loss" in values
            },
            gaps=gaps,
        )
        facts = Facts(options.command, history, step, pretraining=pretraining)
        if scores:
            facts = dataclasses.replace(
                facts, dev=self._table(scores), summary=self._summary(scores)
            )
        if is_of_the_run:
            return facts
        paths = self._files.scored.paths
        name = name_of(paths[0], digest([repr(paths).encode()]))
        return dataclasses.replace(facts, history=History(), evaluated=name)

    @property
    def _start(self) -> Mapping[str, Any]:
        start = self._run.history.start
        return start if start.get("records") == self._scored else {}

    def _on_general_text(self) -> dict[str, float]:
        tokenizer = self._run.weights.tokenizer
        loss = self._evaluation.general_text_loss(tokenizer) if tokenizer else None
        return {} if loss is None else {"general_text_loss": loss}

    def _table(self, scores: Mapping[str, float]) -> Scored:
        records = self._options.records
        count = "All the records"
        if not records.eval_file:
            count = f"{_draws(self._options):,} draws from the records"
        shown = {n: v for n, v in scores.items() if not n.startswith(("before_", "unigram_"))}
        return Scored("Records", str(records.eval_file or records.input_file), shown, count)

    def _summary(self, scores: Mapping[str, float]) -> str:
        model = "generator" if "discriminator_loss" in scores else "model"
        if "mask_token_accuracy" not in scores:
            return f"The {model} restores {scores['masked_lm_accuracy']:.1%} of the chosen tokens."
        summary = f"The {model} fills {scores['mask_token_accuracy']:.1%} of the gaps rightly"
        summary += f", with a loss of {scores['mask_token_loss']:.2f}."
        for prefix, who in (("before_mask_token", "Before:"), ("unigram", "By word frequencies:")):
            if f"{prefix}_loss" in scores:
                accuracy, loss = scores[f"{prefix}_accuracy"], scores[f"{prefix}_loss"]
                summary += f" {who} {accuracy:.1%} and {loss:.2f}."
        if self._options.run.do_train and self._files.is_trained_on:
            summary += (
                " It was trained on these records. For a fair score, give others in --eval_file."
            )
        return summary


def _draws(options: PretrainOptions) -> int:
    return options.records.max_eval_steps * options.run.eval_batch_size
