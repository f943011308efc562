"""The one check of all exports: each is asked hard texts in every way that it can be asked."""

import functools
from collections.abc import Callable, Mapping

import numpy as np
from absl import logging

from bert_tf.errors import UserError
from bert_tf.export import old_clients, saved_model, warm_up
from bert_tf.export.old_signatures import OldModel
from bert_tf.inference import equivalence
from bert_tf.inference.engines.saved_model import SavedModelNetwork
from bert_tf.inference.equivalence import Exam, Expected, require_same, require_well_formed
from bert_tf.inference.networks import Arrays, first_windows
from bert_tf.inference.predictor import Predictor
from bert_tf.inference.signatures import as_strings, on_examples, text_columns
from bert_tf.model.layers import MASKED_SCORE
from bert_tf.readers.example import Example
from bert_tf.tasks.encoding import encode, numbers_of
from bert_tf.text.windows import Features, model_inputs, pad

# The error of int8 or bfloat16, as a share of the outputs' own size. Outputs of zeros have 1.
_MAX_QUANTIZING_ERROR = 0.75
Question = tuple[Arrays, Expected]  # A signature's inputs, and what it must answer.


def check(exam: Exam, export: Predictor, old: OldModel | None = None) -> None:
    """Its token ids and its answers; and of a SavedModel, every signature."""
    exam.check(export)
    network = export.network
    if not isinstance(network, SavedModelNetwork):
        return
    if old:
        old_clients.check(exam.predictor, pad(_first_windows(exam)), network.path, old)
        return
    questions: dict[str, Callable[[Exam], Question]] = {
        "serving_default": _for_raw_text if network.takes_text else _for_token_ids,
        "token_ids": _for_token_ids,
        "embed": _for_embed,
    }
    for name, give in on_examples(exam.predictor.task).items():
        questions[name] = functools.partial(_for_examples, give)
    for name, signature in network.signatures.items():
        inputs, expected = questions[name](exam)
        require_same(signature.run(inputs), expected, f"in the signature {name}")


def check_quantized(exam: Exam, export: Predictor, is_scored: bool) -> None:
    """Fewer bits change the answers. Unless dev rows judge that, they must stay near."""
    found = Expected.of(export, exam.windows, exam.examples)
    wanted = exam.expected.outputs
    require_well_formed(found.outputs, wanted, "with fewer bits")
    require_well_formed(found.answers(), exam.expected.answers(), "with fewer bits")
    if is_scored:
        return
    error = max(_relative_error(found.outputs[name], wanted[name]) for name in wanted)
    moved = f"Fewer bits move the model's outputs by {error:.0%} on sample texts"
    if error > _MAX_QUANTIZING_ERROR:
        raise UserError(
            f"{moved}, so nothing was exported. Keep all the bits with --format=onnx; or if the "
            "model has a score, give --dev_file to judge it by that."
        )
    logging.warning(f"{moved}. No --dev_file shows what that costs.")


def _first_windows(exam: Exam) -> Features:
    """What a client that tokenizes would send."""
    return model_inputs(first_windows(exam.windows))


def _for_raw_text(exam: Exam) -> Question:
    task = exam.predictor.task
    inputs = text_columns(exam.examples, task.takes_pairs)
    if task.number_columns:
        inputs["numbers"] = numbers_of(task, exam.examples)
    return inputs, exam.expected


def _for_token_ids(exam: Exam) -> Question:
    predictor = exam.predictor
    windows = first_windows(exam.windows)

    def decode(outputs: Arrays) -> Mapping[str, np.ndarray]:
        if predictor.task.needs_offsets:  # There is no text to point into.
            return outputs
        return predictor.task.decode(outputs, windows, exam.examples)

    outputs = predictor.network.run(windows, equivalence.BATCH_SIZE)
    return pad(model_inputs(windows)), Expected(outputs, decode)


def _for_embed(exam: Exam) -> Question:
    embedder = saved_model.embedder_of(exam.predictor)
    examples = [Example(text) for text in exam.texts]
    windows = encode(embedder.task, embedder.tokenizer, examples)
    return {"text": as_strings(exam.texts)}, Expected.of(embedder, windows, examples)


def _for_examples(give: Callable[..., Arrays], exam: Exam) -> Question:
    columns, _ = _for_raw_text(exam)
    expected = Expected(exam.expected.outputs, lambda outputs: give(exam.expected.decode(outputs)))
    return {"inputs": warm_up.serialized(columns)}, expected


def _relative_error(found: np.ndarray, right: np.ndarray) -> float:
    """Of the median window, since rounding may well turn the answer to one senseless text."""
    is_real = right != MASKED_SCORE

    def median_norm(values: np.ndarray) -> float:
        return float(np.median(np.linalg.norm((values * is_real).reshape(len(right), -1), axis=1)))

    error = median_norm(found - right)
    return float(np.divide(error, median_norm(right))) if error else 0.0
