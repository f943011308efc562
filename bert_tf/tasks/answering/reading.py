"""Reads questions with their passages, and decides the lengths of their windows."""

from collections.abc import Iterator

from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.readers import questions
from bert_tf.readers.example import Example, Span
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.splits import require_split
from bert_tf.tasks.answering.task import Answering
from bert_tf.tasks.reading import Reading, choose_length
from bert_tf.tasks.recorded import FeatureRecord
from bert_tf.tasks.settings import Given
from bert_tf.tasks.task import Examples


class AnsweringReading(Reading[Answering]):
    head_bias = "cls/squad/output_bias"
    unread_options = frozenset(vars(TableOptions())) - {"encoding"}

    def read(
        self, split: str, files: FileOptions, table: TableOptions, given: Given
    ) -> dict[str, Examples]:
        """Questions to predict are scored too, if their file has the answers."""
        path = require_split(split, files)
        rows = questions.read(path, table.encoding)
        if split == "train":
            return {split: questions.for_training(rows, given.get("verbose_logging", False))}
        has_answers = any(row.spans for row in rows) and all(row.spans is not None for row in rows)
        if split == "dev" and not has_answers:
            raise UserError(f"{path} lacks answers to score. Use --do_predict alone.")
        return {"dev" if has_answers else "test": rows}

    def from_records(
        self, split: str, records: Iterator[FeatureRecord], settings: Given
    ) -> tuple[Examples, Given]:
        """Each record is one window, and becomes a question of its own."""
        examples = []
        width, longest_question = 0, 1
        for row in records:
            if split != "train":
                raise UserError(f"{row.file}: answers point into the raw text. Give SQuAD's JSON.")
            (first,), (last,) = row.feature("start_positions"), row.feature("end_positions")
            start, end = row.pair_span(first, last)
            is_impossible = row.features.get("is_impossible") == [1]
            spans = [] if is_impossible else [Span(start, end, row.pair[start:end])]
            examples.append(Example(row.text, row.pair, None, row.file, row.number, spans))
            width = row.width
            longest_question = max(longest_question, len(row.text.ids))
        usual = settings.get("max_query_length", _query_length(width))
        return examples, {"max_seq_length": width, "max_query_length": max(longest_question, usual)}

    def resolve(
        self, weights: SavedWeights, given: Given, train: Examples = (), unseen: Examples = ()
    ) -> Answering:
        stored = self.stored(weights)
        default = min(384, weights.config.max_position_embeddings)
        if weights.trained_length and not train:
            default = weights.trained_length
        length = choose_length(
            weights, given.get("max_seq_length"), stored.get("max_seq_length", default)
        )
        usual = {"max_query_length": _query_length(length)}
        task = Answering.of(usual | stored | Answering.own(given) | {"max_seq_length": length})
        if length <= task.max_query_length + 3:
            raise UserError(
                f"--max_seq_length={length} must exceed --max_query_length="
                f"{task.max_query_length} by 4."
            )
        questions.require_answers(train, task.version_2_with_negative)
        return task


def _query_length(length: int) -> int:
    """Google's 64, unless that leaves no room for the passage."""
    return 64 if length > 67 else (length - 3) // 2
