"""Opens an export from its draft, and asks it hard texts in every way that it can be asked."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from absl import logging

from bert_tf.errors import UserError
from bert_tf.export import saved_model
from bert_tf.export.equivalence import Expected, mismatch, require_same, require_well_formed
from bert_tf.inference.engines.predictor import OnnxPredictor
from bert_tf.inference.engines.saved_model import SavedModelPredictor
from bert_tf.inference.engines.tf_tensors import to_arrays
from bert_tf.inference.interface import Arrays, Predictor
from bert_tf.inference.predictor import ModelPredictor
from bert_tf.model.layers import MASKED_SCORE
from bert_tf.readers.example import Example
from bert_tf.server import signatures
from bert_tf.server.signatures import as_bytes, as_classes
from bert_tf.tasks.encoding import encode, numbers_of
from bert_tf.text.vocabulary import Vocabulary
from bert_tf.text.windows import Features, Window, model_inputs, pad, stack

HARD_TEXTS = (
    "",
    "The ferry left at 6:45, didn't it?",
    "房间很干净，服务也好！ＡＢＣ１２３…",
    "Straße, ΟΔΟΣ, İstanbul, ﬁancé, x², cafe\u0301",
    " soft\u00adhyphen\u200b zero\x00width\ufffd \u00a0no\u3000break\u2028line\t😀",
    "한국어 かな [MASK] [SEP] ##ing",
    "lanterns" * 25 + " " + "été" * 67,  # WordPiece's longest word, and one letter more.
)
_LONG_TEXT_WORDS, _BATCH_SIZE = 1200, 8
# The error of int8 or bfloat16, as a share of the outputs' own size. Outputs of zeros have 1.
_MOST_ROUNDED = 0.75
Question = tuple[Arrays, Expected]  # A signature's inputs, and what it must answer.


class Exam:
    """Hard texts, and the model's answers to them."""

    def __init__(self, model: ModelPredictor) -> None:
        self.model, task = model, model.task
        self.texts = [*HARD_TEXTS, _long_text(model.tokenizer.vocabulary)]
        pairs = self.texts[::-1] if task.takes_pairs is not False else [None] * len(self.texts)
        numbers = np.random.default_rng(0).normal(size=(len(pairs), len(task.number_columns)))
        rows = zip(self.texts, pairs, map(tuple, numbers), strict=True)
        self.examples = [Example(text, pair, numbers=row) for text, pair, row in rows]
        self.windows = encode(task, model.tokenizer, self.examples)
        self.expected = _expected_of(model, self.examples, self.windows)

    def check(self, export: Predictor) -> None:
        """Its tokenizer, and its answers to `predict`."""
        for text in self.texts:
            if export.ids_of([text]) != [self.model.tokenizer.encode(text)]:
                raise mismatch(f"the ids of {text[:40]!r}")
        require_same(export.answer(self.examples, _BATCH_SIZE), self.expected, "in predict")

    def check_signatures(self, export: SavedModelPredictor) -> None:
        """All that it has. Without text ops, each of them takes token ids."""
        questions: dict[str, Callable[[], Question]] = {
            "serving_default": lambda: (self._raw_inputs(), self.expected),
            "token_ids": self._for_token_ids,
            "embed": self._for_embed,
            "classify": self._for_classify,
        }
        for name, function in export.module.signatures.items():
            inputs, expected = questions[name if export.takes_text else "token_ids"]()
            found = signatures.of_function(function).run(inputs)
            require_same(found, expected, f"in the signature {name}")

    def check_rounded(self, export: OnnxPredictor, is_scored: bool) -> None:
        """Fewer bits change the answers. Unless dev rows judge that, they must stay near."""
        outputs = export.outputs(self.windows, _BATCH_SIZE)
        wanted = self.expected.outputs
        require_well_formed(outputs, wanted, "with fewer bits")
        answers = export.task.decode(outputs, self.windows, self.examples)
        require_well_formed(answers, self.expected.answers(), "with fewer bits")
        error = max(_relative_error(outputs[name], values) for name, values in wanted.items())
        if is_scored:
            return
        moved = f"Fewer bits move the model's outputs by {error:.0%} on sample texts"
        if error > _MOST_ROUNDED:
            raise UserError(
                f"{moved}, so nothing was exported. Keep all the bits with --format=onnx; or if "
                "the model has a score, give --dev_file to judge it by that."
            )
        logging.warning(f"{moved}. No --dev_file shows what that costs.")

    def token_inputs(self) -> Arrays:
        """The first window of each text, as a client that tokenizes would send them."""
        firsts = np.unique(self.windows["example"], return_index=True)[1]
        batch = pad(model_inputs(self.windows))
        return {name: batch[name][firsts] for name in self.model.model.inputs}

    def _raw_inputs(self) -> Arrays:
        columns = {
            "text": _as_strings([example.text for example in self.examples]),
            "text_pair": _as_strings([example.pair or "" for example in self.examples]),
            "numbers": numbers_of(self.model.task, self.examples),
        }
        return {name: columns[name] for name in saved_model.raw_inputs(self.model.task)}

    def _for_token_ids(self) -> Question:
        inputs, task = self.token_inputs(), self.model.task

        def decode(outputs: Arrays) -> Arrays:
            if task.needs_offsets:  # There is no text to point into.
                return outputs
            one_each = stack([Window([], [])] for _ in self.examples)
            return dict(task.decode(outputs, one_each, self.examples))

        return inputs, Expected(to_arrays(self.model.network(*inputs.values())), decode)

    def _for_embed(self) -> Question:
        embedder = saved_model.embedder_of(self.model)
        examples = list(map(Example, self.texts))
        windows = encode(embedder.task, embedder.tokenizer, examples)
        return {"text": _as_strings(self.texts)}, _expected_of(embedder, examples, windows)

    def _for_classify(self) -> Question:
        examples = [tf.train.Example() for _ in self.examples]
        for name, column in self._raw_inputs().items():
            for example, value in zip(examples, column, strict=True):
                if name == "numbers":
                    example.features.feature[name].float_list.value.extend(value)
                else:
                    example.features.feature[name].bytes_list.value.append(value)

        def decode(outputs: Arrays) -> Arrays:
            return as_classes(self.expected.decode(outputs))

        serialized = np.array([example.SerializeToString() for example in examples], object)
        return {"inputs": serialized}, Expected(self.expected.outputs, decode)


def _expected_of(model: ModelPredictor, examples: Sequence[Example], windows: Features) -> Expected:
    def decode(outputs: Arrays) -> Arrays:
        return dict(model.task.decode(outputs, windows, examples))

    return Expected(model.outputs(windows, _BATCH_SIZE), decode)


def _long_text(vocabulary: Vocabulary) -> str:
    """Of the model's own words in no order, so that no two of its windows are alike."""
    ids = np.random.default_rng(0).integers(len(vocabulary), size=_LONG_TEXT_WORDS)
    words = (vocabulary.text_of(number).strip() for number in ids)
    return " ".join(filter(_has_one_split, words))


def _has_one_split(word: str) -> bool:
    """The tokenizer in a SavedModel has other versions of Unicode and of SentencePiece.

    They may differ on rare scripts, and on a run of one letter, whose splits tie.
    """
    return word.isalnum() and max(word) < "\ua000" and not re.search(r"(.)\1\1", word)


def _relative_error(found: np.ndarray, right: np.ndarray) -> float:
    """Of the median window, since rounding may well turn the answer to one senseless text."""
    is_real = right != MASKED_SCORE
    error, size = (
        np.median(np.linalg.norm((values * is_real).reshape(len(right), -1), axis=1))
        for values in (found - right, right)
    )
    return float(error / size) if error else 0.0


def _as_strings(texts: Sequence[str]) -> np.ndarray:
    return np.array(list(map(as_bytes, texts)), object)
