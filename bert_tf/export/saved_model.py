"""Writes a predictor as a SavedModel that takes raw text."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from bert_tf.batching.batch_types import Batch
from bert_tf.export import warm_up
from bert_tf.export.ops import examples
from bert_tf.export.ops.table import ops_of
from bert_tf.export.ops.tokenizer import GraphTokenizer, ends_of
from bert_tf.export.ops.windows import TokenTensors, model_inputs, real_tokens
from bert_tf.inference.engines.keras_model import as_predictor, function_of
from bert_tf.inference.predictor import Predictor
from bert_tf.inference.signatures import on_examples, text_inputs
from bert_tf.model.heads import TaskModel
from bert_tf.runtime.devices import connect
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.table import learning_of
from bert_tf.tasks.task import Task
from bert_tf.text.vocabulary import TOKEN_INPUTS

_WINDOWS_AT_ONCE = 32


def raw_inputs(task: Task) -> dict[str, tf.TensorSpec]:
    """Those of `serving_default`."""
    specs = {name: tf.TensorSpec([None], tf.string, name) for name in text_inputs(task.takes_pairs)}
    if task.number_columns:
        specs["numbers"] = tf.TensorSpec([None, len(task.number_columns)], tf.float32, "numbers")
    return specs


def sample_row(task: Task, text: str) -> dict[str, Any]:
    numbers = [0.0] * len(task.number_columns)
    return {name: numbers if name == "numbers" else text for name in raw_inputs(task)}


def embedder_of(predictor: Predictor) -> Predictor:
    """What answers `embed`: a sentence model itself, or else the mean of the model's encoder."""
    task = Embedding.beside(predictor.task)
    encoder = predictor.model.encoder
    if task is predictor.task:
        return predictor
    model = TaskModel(encoder, learning_of(task).build_head(encoder))
    return as_predictor(model, task, predictor.tokenizer, connect())


class _IdSignature:
    def __init__(self, predictor: Predictor) -> None:
        self.task = predictor.task
        self.vocabulary = predictor.tokenizer.vocabulary
        self.config = predictor.model.encoder.config
        self.run_model = function_of(predictor)
        self.id_inputs = {
            name: tf.TensorSpec(*spec, name) for name, spec in predictor.model.inputs.items()
        }

    def token_ids(
        self,
        input_ids: tf.Tensor,
        input_mask: tf.Tensor,
        segment_ids: tf.Tensor,
        **numbers: tf.Tensor,
    ) -> Batch:
        given = input_ids, input_mask, segment_ids
        ids, mask, segments = (v[:, : self.config.max_position_embeddings] for v in given)
        real = real_tokens(ids, mask, self.vocabulary)
        # A bad id would fail every request of the server's batch, so only its own row is spoiled.
        is_known = (ids >= 0) & (ids < self.config.vocab_size)
        is_known &= segments >= 0
        if self.config.type_vocab_size > 1:  # Otherwise no table is read by a segment's id.
            is_known &= segments < self.config.type_vocab_size
        ids = tf.where(is_known, ids, 0)
        segments = tf.where(is_known, segments, 0)
        outputs = self.run_model(ids, tf.cast(real, tf.int32), segments, *numbers.values())
        if not self.task.needs_offsets:  # Otherwise there is no text to point into.
            outputs = ops_of(self.task).decode(outputs, {"example": tf.range(tf.shape(ids)[0])})
        is_good = tf.reduce_all(is_known | ~real, axis=1)
        return {name: _blank_unless(is_good, value) for name, value in outputs.items()}


class _Signatures(_IdSignature):
    """Each signature is the predictor's own steps, behind another way to give the input."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__(predictor)
        self.tokenizer = GraphTokenizer(predictor.tokenizer)
        texts = [tf.TensorSpec([None], tf.string)]
        self.tokenize = tf.function(self.tokenizer.encode, input_signature=texts)
        self.answer = tf.function(  # One copy, for all the signatures that give the answers.
            lambda given: self._answer(self.task, self.run_model, **given),
            input_signature=[raw_inputs(self.task)],
            autograph=False,
        )
        self.embedder = embedder_of(predictor)

    def serving_default(self, **inputs: tf.Tensor) -> Batch:
        return self.answer(inputs)

    def embed(self, text: tf.Tensor) -> Batch:
        return self._answer(self.embedder.task, function_of(self.embedder), text)

    def of_examples(self, signature: str, inputs: tf.Tensor) -> Batch:
        """A bad example spoils only its own row of the server's batch."""
        columns, is_good = examples.parse(inputs, raw_inputs(self.task))
        outputs = on_examples(self.task)[signature](self.serving_default(**columns))
        return {name: _blank_unless(is_good, value) for name, value in outputs.items()}

    def _answer(
        self,
        task: Task,
        model: Callable[..., Batch],
        text: tf.Tensor,
        text_pair: tf.Tensor | None = None,
        numbers: tf.Tensor | None = None,
    ) -> Batch:
        def tokens(texts: tf.Tensor, count: int | None) -> TokenTensors:
            if count:
                return TokenTensors(self.tokenize(ends_of(texts, count, self.tokenize)))
            with_offsets = self.tokenizer.with_offsets
            return with_offsets(texts) if task.needs_offsets else TokenTensors(self.tokenize(texts))

        first = tokens(text, task.tokens_read[0])
        second = TokenTensors(first.ids[:, :0])
        if text_pair is not None:
            second = tokens(text_pair, task.tokens_read[1])
        windows = ops_of(task).windows(first, second, self.vocabulary)
        inputs = model_inputs(windows)
        if numbers is not None:
            inputs.append(tf.gather(numbers, windows["example"]))
        outputs = model(*inputs) if task.max_input_length else _in_parts(model, inputs)
        return ops_of(task).decode(outputs, windows)

    def traced(self) -> dict[str, Any]:
        inputs = {"serving_default": raw_inputs(self.task), "token_ids": self.id_inputs}
        inputs["embed"] = {"text": inputs["serving_default"]["text"]}
        methods = {name: getattr(self, name) for name in inputs}
        for name in on_examples(self.task):
            inputs[name] = {"inputs": tf.TensorSpec([None], tf.string, "inputs")}
            methods[name] = functools.partial(self.of_examples, name)
        functions = {name: tf.function(methods[name], autograph=False) for name in inputs}
        return {name: functions[name].get_concrete_function(**inputs[name]) for name in inputs}


def _blank_unless(is_good: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    blank = tf.constant(float("nan")) if rows.dtype.is_floating else tf.zeros([], rows.dtype)
    return tf.where(tf.reshape(is_good, [-1, *[1] * (rows.shape.rank - 1)]), rows, blank)


def _in_parts(model: Any, inputs: list[tf.Tensor]) -> Batch:
    """A long text has many windows, so memory is bounded by running a few at a time."""
    parts = {
        name: tf.TensorArray(value.dtype, 0, True, infer_shape=False, element_shape=value.shape)
        for name, value in model.get_concrete_function().structured_outputs.items()
    }

    def add(start: tf.Tensor, parts: dict[str, tf.TensorArray]) -> tuple[tf.Tensor, Any]:
        outputs = model(*(value[start : start + _WINDOWS_AT_ONCE] for value in inputs))
        parts = {name: part.write(part.size(), outputs[name]) for name, part in parts.items()}
        return start + _WINDOWS_AT_ONCE, parts

    count = tf.shape(inputs[0])[0]
    _, parts = tf.while_loop(lambda start, _: start < count, add, (0, parts), parallel_iterations=1)
    return {name: part.concat() for name, part in parts.items()}


def write(predictor: Predictor, path: str, model_name: str) -> None:
    signatures = _Signatures(predictor)
    parts = {"table": signatures.tokenizer.table, "tokenize": signatures.tokenize}
    separators = predictor.separators
    parts["separators"] = tf.function(lambda: separators, input_signature=[], autograph=False)
    save(predictor, path, signatures.traced(), **parts)
    warm_up.write(path, model_name, warm_up.for_every_signature(predictor))


def write_for_ids(predictor: Predictor, path: str, model_name: str) -> None:
    """With no tokenizer, and so with no op from outside TensorFlow."""
    specs = {name: tf.TensorSpec([None, None], tf.int32, name) for name in TOKEN_INPUTS}
    function = tf.function(_IdSignature(predictor).token_ids, autograph=False)
    traced = dict.fromkeys(
        ("serving_default", "token_ids"), function.get_concrete_function(**specs)
    )
    save(predictor, path, traced, network=function_of(predictor))
    windows = [warm_up.token_ids(predictor, example) for example in warm_up.examples(predictor)]
    warm_up.write(path, model_name, ((name, inputs) for name in traced for inputs in windows))


def save(predictor: Predictor, path: str, signatures: dict[str, Any], **parts: Any) -> None:
    root = tf.Module()
    # The server's loader finds tf.Variables, but not the Keras variables that wrap them.
    root.weights = [weight.value for weight in predictor.model.named_weights().values()]
    for name, part in parts.items():
        setattr(root, name, part)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(root, path, signatures, options)
