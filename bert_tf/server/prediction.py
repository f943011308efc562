"""TF Serving's methods on NumPy arrays, with the checks that REST and gRPC share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_tf.errors import UserError
from bert_tf.inference.networks import Arrays
from bert_tf.inference.signatures import Signature, text_inputs
from bert_tf.server import tf_example
from bert_tf.server.options import ServerOptions
from bert_tf.server.served import Served
from bert_tf.text.vocabulary import TOKEN_INPUTS

DEFAULT_SIGNATURE = "serving_default"
TEXTS = text_inputs(takes_pairs=True)
_BY_LABEL = {"probabilities": ("labels", "chosen"), "scores": ("classes",)}


class Call(NamedTuple):
    """Of one signature. `observe` is told the outputs, before `top_k` shortens them."""

    model: Served
    signature_name: str
    top_k: int | None
    options: ServerOptions
    observe: Callable[[Served, Arrays], None]

    @property
    def signature(self) -> Signature:
        signature = self.model.signature(self.signature_name)
        if signature is None:
            known = ", ".join(self.model.signature_names)
            raise UserError(f"signature_name {self.signature_name!r:.60} is not one of {known}.")
        return signature

    def predict(self, inputs: Arrays) -> Arrays:
        signature = self.signature
        for name, values in inputs.items():
            shape = signature.inputs[name].shape
            if shape:
                self.check_rows(len(values), name, shape[0] or 0)
        _check_values(inputs)
        if "inputs" in inputs and inputs["inputs"].dtype == object:
            for serialized in inputs["inputs"].flat:
                self._check_example(serialized)
        outputs = self.model.run(signature, inputs)
        self._check_outputs(outputs, inputs)
        self.observe(self.model, outputs)
        return _best(outputs, self.top_k) if self.top_k else outputs

    def classify(self, examples: Sequence[Any], context: Any) -> list[list[tuple[str, float]]]:
        """For each `tf.Example`, its labels with their scores."""
        outputs = self._on_examples(examples, context, "classify", {"classes", "scores"})
        shape = next(iter(outputs.values())).shape
        if len(shape) != 2:
            raise UserError(f"{self.signature_name} does not give a row of scores for an example.")
        classes = outputs.get("classes", np.full(shape, "")).tolist()
        scores = outputs.get("scores", np.zeros(shape)).tolist()
        return [list(zip(*row, strict=True)) for row in zip(classes, scores, strict=True)]

    def regress(self, examples: Sequence[Any], context: Any) -> list[float]:
        values = self._on_examples(examples, context, "regress", {"outputs"})["outputs"]
        if values.size != len(examples):
            raise UserError(f"{self.signature_name} does not give one number for an example.")
        return values.ravel().tolist()

    def check_rows(self, count: int, name: str, fixed: int = 0) -> None:
        """`fixed` is how many the signature demands, if it does."""
        limit = max(self.options.max_batch_size, fixed)
        if not count:
            raise UserError(f"'{name}' must be a list of one or more rows.")
        if count > limit:
            raise UserError(f"'{name}' has {count} rows. Send at most {limit} in a request.")

    def _on_examples(
        self, examples: Sequence[Any], context: Any, method: str, names: set[str]
    ) -> Arrays:
        has_own = method in self.model.signature_names
        remedy = f'Add "signature_name": "{method}"' if has_own else "Use predict"
        refusal = UserError(f"The signature {self.signature_name} does not {method}. {remedy}.")
        if set(self.signature.inputs) != {"inputs"}:
            raise refusal
        self.check_rows(len(examples), "examples")
        serialized = tf_example.with_context(examples, context, self.options.max_body_bytes)
        outputs = self.predict({"inputs": np.array(serialized, object)})
        if not outputs.keys() <= names:
            raise refusal
        return outputs

    def _check_example(self, serialized: bytes) -> None:
        features = tf_example.features_in(serialized)
        if "text_pair" in features and self.model.task.takes_pairs is False:
            raise UserError("The model would not read 'text_pair'. Send text alone.")
        for name in features.keys() & TEXTS:
            for raw in features[name].bytes_list.value:
                _check_text(raw, name)

    def _check_outputs(self, outputs: Arrays, inputs: Arrays) -> None:
        """An export answers NaN for a bad row, to spare the others of a server's batch."""
        floats = (v for v in outputs.values() if v.dtype.kind == "f" and v.ndim)
        row = min((place for v in floats for place in np.nonzero(np.isnan(v))[0][:1]), default=None)
        if row is None:
            return
        if "input_ids" in inputs:
            highest = ", ".join(f"{n} {inputs[n][row].max()}" for n in TOKEN_INPUTS if n in inputs)
            raise UserError(f"Row {row} has an id that the model lacks. Its highest are {highest}.")
        if "inputs" in inputs:
            task = self.model.task
            needs = [f"one string named '{name}'" for name in text_inputs(task.takes_pairs)]
            needs += [f"{len(task.number_columns)} 'numbers'"] if task.number_columns else []
            raise UserError(f"Example {row} must have {' and '.join(needs)}.")


def _check_text(raw: bytes, name: str) -> None:
    """The model would drop what is not UTF-8, and answer the rest."""
    if tf_example.is_serialized(raw):
        raise UserError(
            f"'{name}' holds a serialized tf.Example, but this signature takes plain text. "
            'Send the text, or add "signature_name": "classify".'
        )
    try:
        raw.decode()
    except UnicodeDecodeError:
        raise UserError(f"'{name}' holds bytes that are not UTF-8. Encode it as UTF-8.") from None


def _check_values(inputs: Arrays) -> None:
    names = [name for name in inputs if name in (*TEXTS, *TOKEN_INPUTS)]
    if "numbers" in inputs and names and len(inputs["numbers"]) != len(inputs[names[0]]):
        raise UserError(f"'numbers' must have a row for each row of '{names[0]}'.")
    if len({inputs[name].shape for name in names}) > 1:
        raise UserError(f"The inputs {', '.join(names)} must all have the same shape.")
    for name in names:
        if inputs[name].dtype == object:
            for raw in inputs[name].flat:
                _check_text(raw, name)
        elif inputs[name].min() < 0:
            raise UserError(f"'{name}' must hold integers from 0.")


def _best(outputs: Arrays, top_k: int) -> Arrays:
    """The likeliest labels of each row, in falling order."""
    for scores, beside in _BY_LABEL.items():
        if scores in outputs and beside[0] in outputs:
            order = np.argsort(-outputs[scores], axis=1, kind="stable")[:, :top_k]
            names = outputs.keys() & {scores, *beside}
            return outputs | {name: np.take_along_axis(outputs[name], order, 1) for name in names}
    raise UserError("top_k is for a signature that gives labels, and this one does not. Drop it.")
