"""A question answerer's windows and answers in ops. Axes: W windows, N the best starts or ends."""

import tensorflow as tf

from bert_tf.export.ops import passages
from bert_tf.export.ops.task_ops import TaskOps, Tensors
from bert_tf.export.ops.windows import TokenTensors, WindowTensors, example_count
from bert_tf.model.layers import MASKED_SCORE
from bert_tf.tasks.answering.task import Answering
from bert_tf.text.vocabulary import Vocabulary


class AnsweringOps(TaskOps[Answering]):
    def windows(
        self, first: TokenTensors, second: TokenTensors, vocabulary: Vocabulary
    ) -> WindowTensors:
        task = self.task
        question = first.ids[:, : task.max_query_length]
        return passages.slide(question, second, task.max_seq_length, task.doc_stride, vocabulary)

    def decode(self, outputs: Tensors, windows: WindowTensors) -> dict[str, tf.Tensor]:
        count = example_count(windows)
        candidates = self._candidates(outputs["logits"], windows)
        example = tf.repeat(windows["example"], tf.shape(candidates[0])[1])
        scores, starts, ends = (tf.reshape(values, [-1]) for values in candidates)
        best = tf.math.unsorted_segment_max(scores, example, count)
        behind = scores - tf.gather(best, example)
        places = tf.where(behind == 0, tf.range(tf.size(scores)), tf.size(scores))
        place = tf.math.unsorted_segment_min(places, example, count)  # The first, on a tie.
        start, end = tf.gather(starts, place), tf.gather(ends, place)
        rivals = tf.math.log(tf.math.unsorted_segment_sum(tf.exp(behind), example, count))
        answers = {"probability": tf.exp(-rivals)}
        if self.task.version_2_with_negative:
            nulls = tf.reduce_sum(outputs["logits"][:, 0], axis=1)
            odds = tf.math.unsorted_segment_min(nulls, windows["example"], count) - best
            is_null = odds > self.task.null_score_diff_threshold
            start, end = tf.where(is_null, 0, start), tf.where(is_null, 0, end)
            total = tf.reduce_logsumexp([rivals, odds], axis=0)
            answers["probability"] = tf.exp(tf.where(is_null, odds, 0.0) - total)
            answers["null_odds"] = odds
        text = passages.excerpts(windows, tf.range(count), start, end)
        return {"answer": text, "start": start, "end": end, **answers}

    def _candidates(self, logits: tf.Tensor, windows: WindowTensors) -> list[tf.Tensor]:
        """The scores, starts and ends of the best starts crossed with the best ends, [W, N × N]."""
        width = self.task.max_seq_length
        size = min(self.task.n_best_size, width)
        start_logits, firsts = tf.math.top_k(logits[..., 0], size)
        end_logits, lasts = tf.math.top_k(logits[..., 1], size)
        start_logits, firsts = (tf.repeat(v, size, axis=1) for v in (start_logits, firsts))
        end_logits, lasts = (tf.tile(v, [1, size]) for v in (end_logits, lasts))

        def at(name: str, places: tf.Tensor) -> tf.Tensor:
            return tf.gather(windows[name].to_tensor(shape=[None, width]), places, batch_dims=1)

        is_valid = (at("owned", firsts) > 0) & (at("ends", lasts) > 0)
        is_valid &= (firsts <= lasts) & (lasts - firsts < self.task.max_answer_length)
        return [
            tf.where(is_valid, start_logits + end_logits, MASKED_SCORE),
            tf.where(is_valid, at("starts", firsts), 0),
            tf.where(is_valid, at("ends", lasts), 0),
        ]

    def decode_ids(self, outputs: Tensors, mask: tf.Tensor) -> dict[str, tf.Tensor]:
        logits = outputs["logits"][:, : tf.shape(mask)[1]]
        return {"logits": logits, "start_logits": logits[..., 0], "end_logits": logits[..., 1]}
