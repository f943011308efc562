"""The files of `run_squad`, as Google's script writes them."""

import json
import os
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from absl import logging

from bert_tf.outputs import Folder
from bert_tf.tasks.answering.task import Answering
from bert_tf.tasks.numerics import MASKED_SCORE, softmax
from bert_tf.tasks.task import Answered, Arrays, Examples
from bert_tf.tasks.writing import Writing
from bert_tf.text.windows import Features, by_example, count

_RECORDS = {"train": "train.tf_record", "dev": "eval.tf_record", "test": "eval.tf_record"}
_FIRST_ID = 1_000_000_000


class AnsweringWriting(Writing[Answering]):
    record_names = _RECORDS

    def output_names(self, splits: Collection[str]) -> list[str]:
        if "dev" not in splits and "test" not in splits:
            return []
        names = ["predictions.json", "nbest_predictions.json"]
        return [*names, "null_odds.json"] if self.task.version_2_with_negative else names

    def write_outputs(self, folder: Folder, answered: Mapping[str, Answered]) -> None:
        questions = answered.get("test") or answered.get("dev")
        if not questions:
            return
        files: dict[str, Any] = {
            "predictions.json": questions.answers["answer"].tolist(),
            "nbest_predictions.json": self.n_best(questions),
        }
        if self.task.version_2_with_negative:
            files["null_odds.json"] = questions.answers["null_odds"].tolist()
        ids = [example.line for example in questions.examples]
        for name, values in files.items():
            by_id = dict(zip(ids, values, strict=True))
            folder.write_text(name, json.dumps(by_id, indent=4) + "\n")
        logging.info("Wrote %s in %s", ", ".join(files), os.path.abspath(folder.path))

    def n_best(self, questions: Answered) -> list[list[dict[str, Any]]]:
        """The best distinct answers to each question, as in `nbest_predictions.json`."""
        logits, windows = questions.outputs["logits"], questions.windows
        return [
            self._n_best_of_one(example.pair or "", logits, windows, rows)
            for example, rows in zip(questions.examples, by_example(windows), strict=True)
        ]

    def _n_best_of_one(
        self, passage: str, logits: np.ndarray, windows: Features, rows: slice
    ) -> list[dict[str, Any]]:
        size = self.task.n_best_size
        found = self.task.candidates(logits, windows, rows)
        logits_by_text: dict[str, Any] = {}
        for place in np.argsort(-found.scores, kind="stable"):
            if len(logits_by_text) == size or found.scores[place] == MASKED_SCORE:
                break
            text = passage[found.starts[place] : found.ends[place]]
            logits_by_text.setdefault(text, (found.start_logits[place], found.end_logits[place]))
        if self.task.version_2_with_negative:
            logits_by_text[""] = min(logits[rows, 0], key=sum)
        ranked = sorted(logits_by_text.items(), key=lambda item: -sum(item[1]))
        ranked = ranked or [("", (0.0, 0.0))]
        if len(ranked) > size and ranked[-1][0]:
            ranked.pop()  # "No answer" has taken a place. Otherwise it is added to the list.
        probabilities = softmax(np.array([sum(pair) for _, pair in ranked], float)).tolist()
        return [
            {
                "text": text,
                "probability": share,
                "start_logit": float(start),
                "end_logit": float(end),
            }
            for (text, (start, end)), share in zip(ranked, probabilities, strict=True)
        ]

    def record_columns(self, split: str, examples: Examples, windows: Features) -> Arrays:
        columns: dict[str, np.ndarray] = {"unique_ids": _FIRST_ID + np.arange(count(windows))}
        if split == "train":
            is_impossible = np.array([not example.spans for example in examples], np.int32)
            columns["start_positions"] = windows["label_ids"][:, 0]
            columns["end_positions"] = windows["label_ids"][:, 1]
            columns["is_impossible"] = is_impossible[windows["example"]]
        return columns
