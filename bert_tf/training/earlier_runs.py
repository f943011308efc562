"""Recognises a run's files where it left no receipts: Google's BERT code, or an earlier bert-tf."""

import contextlib
import os
import re

from bert_tf import storage
from bert_tf.checkpoints.locate import checkpoints_in
from bert_tf.checkpoints.metadata import Metadata
from bert_tf.errors import UserError
from bert_tf.outputs import Folder

_EVENTS = re.compile(r"events\.out\.tfevents\..*\.v2")
_RECORDS = ("train.tf_record", "eval.tf_record", "predict.tf_record")
_RUN_FILES = re.compile(
    r"model\.ckpt-\d+\.(index|data-00000-of-00001)|checkpoint|bookmarks|fold-\d+-of-\d+"
    r"|(bert_tf|bert_config|history|trials|row_scores|tokenizer|tokenizer_config)\.json"
    r"|vocab\.txt|(spiece|spm|sentencepiece\.bpe|tokenizer)\.model"
    r"|report(-.*-[0-9a-f]{6})?\.html|(train|eval|predict)\.tf_record"
    r"|(eval_results|test_scores|fold_results)\.txt"
)
_RESULTS = (
    *("eval_results.txt", "test_scores.txt", "test_results.tsv", "row_scores.json", "report.html"),
    *("predictions.tsv", "predictions.conll", "suspects.tsv"),
    *("predictions.json", "nbest_predictions.json", "null_odds.json"),
)


def adopt_files(folder: Folder) -> None:
    """Does nothing if the folder has receipts, or shows no sign of a run.

    What an earlier bert-tf wrote for itself is ours. Answers, which people correct in place, and
    all that Google's code wrote, are never deleted.
    """
    if folder.names():
        return
    names = storage.names_in(folder.path)
    if checkpoints_in(folder.path) or set(_RECORDS) & set(names):
        folder.inherit(_RESULTS)
    metadata = Metadata.read(folder.path)
    record = metadata.run if metadata else None
    is_export = record and record.columns and not record.data
    if record and not is_export:
        folder.adopt(filter(_RUN_FILES.fullmatch, names))
        for parent in ("", "eval"):
            events = filter(_EVENTS.fullmatch, storage.names_in(folder.path_of(parent)))
            folder.adopt(os.path.join(parent, name) for name in events)
    elif "trials.json" in names:  # A search that has yet to train its best trial.
        with contextlib.suppress(UserError):
            stored = storage.read_json(folder.path_of("trials.json"))
            folder.adopt(["trials.json"] if {"format_version", "search"} <= set(stored) else [])
