"""A tagger's windows and answers in ops. All the tokens of a batch are handled as one flat list."""

import json
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from bert_tf.export.ops import passages
from bert_tf.export.ops.task_ops import TaskOps, Tensors
from bert_tf.export.ops.windows import TokenTensors, WindowTensors, example_count
from bert_tf.model import crf
from bert_tf.model.layers import MASKED_SCORE
from bert_tf.tasks.tagging.task import DECIMALS, Tagging
from bert_tf.text.vocabulary import Vocabulary


class _Spans(NamedTuple):
    """Tokens, words or entities, of all the examples."""

    example: tf.Tensor
    starts: tf.Tensor
    ends: tf.Tensor
    classes: tf.Tensor
    probabilities: tf.Tensor

    def where(self, is_kept: tf.Tensor) -> "_Spans":
        return _Spans(*(tf.boolean_mask(values, is_kept) for values in self))

    def merged(self, is_first: tf.Tensor) -> "_Spans":
        """Each run becomes one span, with the class of its first. No run crosses two examples."""
        is_first |= self.example != _previous(self.example)
        is_last = tf.concat([is_first, [True]], axis=0)[1:]
        return self.where(is_first)._replace(ends=tf.boolean_mask(self.ends, is_last))


class TaggingOps(TaskOps[Tagging]):
    def windows(
        self, first: TokenTensors, second: TokenTensors, vocabulary: Vocabulary
    ) -> WindowTensors:
        return passages.slide(None, first, self.task.max_seq_length, self.task.stride, vocabulary)

    def decode(self, outputs: Tensors, windows: WindowTensors) -> dict[str, tf.Tensor]:
        count = example_count(windows)
        words = self._words(outputs, windows)
        lowest = tf.math.unsorted_segment_min(words.probabilities, words.example, count)
        listed = self._as_json(self._entities(words), windows, count)
        return {"entities_json": listed, "probability": tf.minimum(lowest, 1.0)}

    def decode_ids(self, outputs: Tensors, mask: tf.Tensor) -> dict[str, tf.Tensor]:
        classes, probabilities = self._best_classes(outputs, mask > 0)
        return {
            "logits": outputs["logits"][:, : tf.shape(mask)[1]],
            "label_ids": classes * mask,
            "probabilities": probabilities,
            "log_probabilities": tf.math.log(probabilities),
        }

    def _best_classes(self, outputs: Tensors, is_real: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The class of each token, [windows, length], and the probabilities of all classes."""
        logits = outputs["logits"][:, : tf.shape(is_real)[1]]
        if self.task.crf:
            return _decode_crf(logits, outputs["transitions"], is_real)
        return tf.argmax(logits, axis=2, output_type=tf.int32), tf.nn.softmax(logits)

    def _without_special_tags(self, logits: tf.Tensor, windows: WindowTensors) -> tf.Tensor:
        task = self.task
        starts, ends, opens = (
            windows[name].to_tensor(shape=[None, logits.shape[1]])
            for name in ("starts", "ends", "opens")
        )
        touches = (starts > 0) & (starts == tf.roll(ends, 1, axis=1))
        joins = touches[..., None] & (np.arange(len(task.labels)) == task.scheme.later_token)
        is_barred = (opens[..., None] > 0) & np.isin(task.labels, task.fillers) & ~joins
        return tf.where(is_barred, MASKED_SCORE, logits)

    def _words(self, outputs: Tensors, windows: WindowTensors) -> _Spans:
        owned = windows["owned"]
        is_text = windows["ends"].values > windows["starts"].values  # A token may be only a space.
        places = tf.where((owned.values > 0) & is_text)[:, 0]
        window = tf.gather(owned.value_rowids(), places)
        cells = tf.stack([window, places - tf.gather(owned.row_starts(), window)], axis=1)
        starts, ends, opens = (
            tf.gather(windows[name].values, places) for name in ("starts", "ends", "opens")
        )

        if self.task.fillers:
            outputs = {**outputs, "logits": self._without_special_tags(outputs["logits"], windows)}
        grids = self._best_classes(outputs, tf.sequence_mask(owned.row_lengths()))
        classes, probabilities = (tf.gather_nd(grid, cells) for grid in grids)
        probabilities = tf.gather(probabilities, classes, batch_dims=1)
        tokens = _Spans(tf.gather(windows["example"], window), starts, ends, classes, probabilities)

        opens = opens > 0
        if self.task.splits_words:  # Several tokens may share one character, which stays whole.
            opens |= (classes != _previous(classes)) & (starts >= _previous(ends))
        return tokens.merged(opens & (classes != self.task.scheme.later_token))

    def _entities(self, words: _Spans) -> _Spans:
        kinds, begins, closes = zip(*self.task.scheme.roles, strict=True)
        kind = tf.gather([kinds.index(name) for name in kinds], words.classes)
        was_closed = _previous(tf.gather(list(map(int, closes)), words.classes)) > 0
        is_first = tf.gather(begins, words.classes) | was_closed | (kind != _previous(kind))
        is_first |= words.example != _previous(words.example)
        runs = words.merged(is_first)
        run_of_word = tf.cumsum(tf.cast(is_first, tf.int32)) - 1
        lowest = tf.math.unsorted_segment_min(words.probabilities, run_of_word, tf.size(runs.ends))
        runs = runs._replace(probabilities=lowest)
        return runs.where(tf.gather([name is not None for name in kinds], runs.classes))

    def _as_json(self, entities: _Spans, windows: WindowTensors, count: tf.Tensor) -> tf.Tensor:
        example, starts, ends, classes, probabilities = entities
        labels = [json.dumps(kind, ensure_ascii=False) for kind, _, _ in self.task.scheme.roles]
        text = _escaped(passages.excerpts(windows, example, starts, ends))
        objects = tf.strings.join(
            [
                *('{"label": ', tf.gather(labels, classes)),
                *(', "text": "', text, '"'),
                *(', "start": ', tf.as_string(starts)),
                *(', "end": ', tf.as_string(ends)),
                *(', "probability": ', tf.as_string(probabilities, DECIMALS), "}"),
            ]
        )
        rows = tf.RaggedTensor.from_value_rowids(objects, example, count, validate=False)
        return "[" + tf.strings.reduce_join(rows, axis=1, separator=", ") + "]"


@tf.function(reduce_retracing=True, autograph=False)  # Eager loops are slow.
def _decode_crf(
    logits: tf.Tensor, transitions: tf.Tensor, is_real: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    return crf.best_path(logits, transitions, is_real), crf.marginals(logits, transitions, is_real)


def _previous(values: tf.Tensor) -> tf.Tensor:
    return tf.concat([[-1], values], axis=0)[:-1]


def _escaped(texts: tf.Tensor) -> tf.Tensor:
    """The inside of a JSON string."""
    characters = tf.strings.unicode_split(texts, "UTF-8")
    codes = tf.strings.unicode_decode(texts, "UTF-8").values
    table = [json.dumps(chr(code))[1:-1] for code in range(127)]
    escapes = tf.gather(table, tf.minimum(codes, 126))
    escaped = characters.with_values(tf.where(codes < 127, escapes, characters.values))
    return tf.strings.reduce_join(escaped, axis=1)
