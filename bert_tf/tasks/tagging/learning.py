"""A tagger's head, the class that each token learns, and the losses."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from keras import ops

from bert_tf.backends import Tensor, native
from bert_tf.model import crf
from bert_tf.model.encoder import Encoder
from bert_tf.model.heads import Head, TokenHead
from bert_tf.readers import tags
from bert_tf.readers.example import Span
from bert_tf.tasks.learning import Learning, divergence
from bert_tf.tasks.objective import Tensors
from bert_tf.tasks.tagging.task import Tagging
from bert_tf.tasks.task import Examples
from bert_tf.text.vocabulary import CLS, SEP
from bert_tf.text.windows import OFFSETS, Features

_UNLIKELY = -8.0  # The first score of a transition that the tagging scheme forbids.


class TaggingLearning(Learning[Tagging]):
    def build_head(self, encoder: Encoder) -> Head:
        task, scheme = self.task, self.task.scheme
        sizes = encoder.config.hidden_size, len(task.labels), task.max_seq_length
        if not task.crf:
            return TokenHead(*sizes, task.head_dropout)
        # At BERT's learning rates transitions barely move, so they start from the scheme's rules.
        allowed = [
            [scheme.may_follow(before, tag) for tag in scheme.tags] for before in scheme.tags
        ]
        initial = np.where(allowed, 0, _UNLIKELY)
        return crf.CrfHead(initial, task.head_activation, *sizes, task.head_dropout, "head/")

    def targets(self, examples: Examples, windows: Features) -> Features:
        """A word's first token learns its tag.

        Raw text is also split at punctuation, so the tokens that open such parts learn to carry the
        tag on. All tokens do for a CRF, with a class such as X, and where a word may end anywhere.
        """
        task = self.task
        examples = task.inputs(examples)
        words = [[s for s in example.spans or () if s.end > s.start] for example in examples]
        known = task.scheme.classes_in(examples)
        classes = [self._classes(row, known) for row in words]
        all_tokens = task.crf or task.scheme.later_token >= 0 or task.splits_words
        starts, ends, opens, owned = (windows[name].values for name in OFFSETS)
        ids = np.zeros(len(starts), np.int32)
        weights = np.zeros(len(starts), np.float32)
        tokens = windows["input_ids"]
        bounds = itertools.pairwise(tokens.row_splits)
        for number, (first, last) in zip(windows["example"], bounds, strict=True):
            places = first + np.flatnonzero(ends[first:last] > starts[first:last])  # Not spaces.
            word_ends = [word.end for word in words[number]]
            indices = np.searchsorted(word_ends, starts[places], "right").clip(
                max=len(word_ends) - 1
            )
            previous_ends = np.append(starts[places[:1]], ends[places[:-1]])
            for place, index, previous_end in zip(places, indices, previous_ends, strict=True):
                word = words[number][index]
                is_first = previous_end <= word.start
                ids[place] = classes[number][index][0 if is_first else 1]
                weights[place] = bool(word.label) and (is_first or opens[place] or all_tokens)
        weights *= owned
        for marker, places in ((CLS, tokens.row_splits[:-1]), (SEP, tokens.row_splits[1:] - 1)):
            if marker in task.fillers:
                ids[places] = task.labels.index(marker)
                weights[places] = 1
        return {"label_ids": tokens.with_values(ids), "label_weights": tokens.with_values(weights)}

    def _classes(
        self, words: Sequence[Span], known: Mapping[str, tuple[int, int]]
    ) -> list[tuple[int, int]]:
        """Of each word's first and later tokens. With X, an entity's last word may close it."""
        scheme = self.task.scheme
        if scheme.later_token < 0:
            return [known[word.label] for word in words]
        classes = []
        next_tags = [*(word.label for word in words[1:]), "O"]
        for word, next_tag in zip(words, next_tags, strict=False):
            tag = scheme.tags[known[word.label][0]]
            if next_tag != tags.inside(word.label):
                kind, begins, _ = tags.parse(tag)
                tag = scheme.by_role.get((kind, begins, True), tag)
            classes.append((scheme.tags.index(tag), scheme.later_token))
        return classes

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, Tensor]:
        labels = batch["label_ids"]
        logits = outputs["logits"][:, : ops.shape(labels)[1]]
        if not self.task.crf:
            return {"label": native.cross_entropy(labels, logits)}
        is_real = batch.get("is_real", batch["input_mask"]) > 0
        is_known = batch["label_weights"] > 0
        loss = -crf.log_likelihood(logits, outputs["transitions"], is_real, labels, is_known)
        shares = ops.cast(is_known, "float32")  # A window's loss is shared among its labels.
        return {"label": loss[:, None] * shares / ops.maximum(ops.sum(shares, 1, True), 1)}

    def soft_losses(self, outputs: Tensors, batch: Tensors, temperature: float) -> Tensor:
        losses = divergence(outputs["logits"], batch["teacher"], temperature)  # 0 at padding.
        lengths = ops.cast(ops.sum(batch["is_real"], axis=1), "float32")
        return ops.sum(losses, axis=1) / ops.maximum(lengths, 1)
