"""The files of `run_classifier`: those of Google's script, and `predictions.tsv`."""

from collections.abc import Collection, Mapping

import numpy as np

from bert_tf.outputs import Folder
from bert_tf.tasks import results
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.task import Answered, Arrays, Examples
from bert_tf.tasks.writing import Writing
from bert_tf.text.windows import Features, count

_RESULTS = "test_results.tsv"
_RECORDS = {"train": "train.tf_record", "dev": "eval.tf_record", "test": "predict.tf_record"}


class ClassificationWriting(Writing[Classification]):
    record_names = _RECORDS

    def output_names(self, splits: Collection[str]) -> list[str]:
        return [_RESULTS, results.PREDICTIONS] if "test" in splits else []

    def write_outputs(self, folder: Folder, answered: Mapping[str, Answered]) -> None:
        if "test" not in answered:
            return
        examples, _, _, answers = answered["test"]
        values = answers["score"][:, None] if "score" in answers else answers["probabilities"]
        with folder.writing(_RESULTS) as file:
            for row in values:  # With thousands of labels, all the text would not fit in memory.
                file.write(("\t".join(map(str, row)) + "\n").encode())
        results.write_predictions(folder, self.task, examples, answers)

    def record_columns(self, split: str, examples: Examples, windows: Features) -> Arrays:
        ones = np.ones(count(windows), np.int32)
        return {"label_ids": windows.get("label_ids", np.zeros_like(ones)), "is_real_example": ones}
