"""The encoder and the usual heads as an ONNX graph, written node by node.

tf2onnx converts any model, so this second copy of the network needs a reason. It has two. Small
models run over 15% faster with it. And Base in static int8 has about half the error that the best
of the engines' own tools leaves in the converter's graph. In float32, Base gains next to nothing.
`tools/benchmarks/converter.py` runs the race, and docs/performance.md has its figures.

As in `model/`, all but attention runs on the list of real tokens, and the last block computes only
what the head reads. Axes: B windows, T their padded length, N real tokens, H hidden size, A heads,
D = H / A. A list is [1, N, H], since ONNX Runtime has its integer kernels only for three axes.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from bert_tf.inference.engines.graph_writer import GraphWriter
from bert_tf.model import names
from bert_tf.model.crf import CrfHead
from bert_tf.model.heads import AnswerHead, ClassifierHead, EmbeddingHead, TaskModel, TokenHead
from bert_tf.model.layers import MASKED_SCORE
from bert_tf.text.vocabulary import TOKEN_INPUTS

BY_HEAD = "by_head"  # Starts the names of the products whose weights have three axes.
_HEADS = EmbeddingHead, ClassifierHead, TokenHead, AnswerHead, CrfHead
_ACTIVATIONS: dict[str, tuple[str, dict[str, str]]] = {
    "gelu": ("Gelu", {"approximate": "tanh"}),
    "gelu_erf": ("Gelu", {}),
    "relu": ("Relu", {}),
    "tanh": ("Tanh", {}),
    "linear": ("Identity", {}),
}


def can_write(model: TaskModel) -> bool:
    return model.encoder.config.attention == "full" and type(model.head) in _HEADS


def write(model: TaskModel, graph: GraphWriter) -> bytes:
    head: Any = model.head
    encoder = _Encoder(model, graph)
    if isinstance(head, TokenHead):
        _token_head(head, encoder, graph)
    else:
        _pooled_head(head, encoder, graph)
    return graph.model.SerializeToString()


class _Encoder:
    def __init__(self, model: TaskModel, graph: GraphWriter) -> None:
        self.graph = g = graph
        self.config = model.encoder.config
        self._weights: Mapping[str, Any] = names.encoder_weights(model.encoder)
        self.heads = self.config.num_attention_heads
        self.size = self.config.hidden_size
        self.ids, mask, self.segments = map(graph.input, TOKEN_INPUTS)
        self.shape = g.Shape(mask)
        self.is_real = g.Greater(mask, np.int32(0))
        real = g.Reshape(g.Cast(self.is_real, to=onnx.TensorProto.INT32), [-1])
        self.places = g.NonZero(real)  # [1, N]
        ranks = g.Max(g.Sub(g.CumSum(real, 0), np.int32(1)), np.int32(0))
        self.ranks = g.Reshape(ranks, self.shape)  # [B, T]. Padding points at a real token.
        self.bias = g.Where(self.is_real, 0.0, MASKED_SCORE)  # [B, T]

    def weight(self, name: str) -> Any:
        return np.asarray(self._weights[name].numpy()) if name in self._weights else None

    def to_grid(self, tokens: str, size: int) -> str:
        return self.graph.Gather(self.graph.Reshape(tokens, [-1, size]), self.ranks)

    def firsts(self, tokens: str) -> str:
        """Each window's [CLS], [1, B, H]."""
        return self.graph.Gather(tokens, self.graph.Gather(self.ranks, 0, axis=1), axis=1)

    def encode(self, only_firsts: bool) -> str:
        """The last layer's tokens, [1, N, H]; or with `only_firsts` each window's [CLS]."""
        config = self.config
        count = config.num_hidden_layers
        tokens = self._embeddings()
        bias = self.graph.Unsqueeze(self.bias, [1, 2])
        for number in range(count):
            scope = f"bert/encoder/layer_{number * config.num_blocks // count}"
            tokens = self._block(tokens, scope, bias, only_firsts and number == count - 1)
        return self._norm(tokens, names.FINAL_NORM) if config.pre_layer_norm else tokens

    def linear(self, inputs: str, scope: str) -> str:
        """A small layer, which keeps its precision."""
        product = self.graph.MatMul(inputs, self.weight(f"{scope}/kernel"))
        return self.graph.Add(product, self.weight(f"{scope}/bias"))

    def _embeddings(self) -> str:
        g = self.graph
        ids = g.Gather(g.Reshape(self.ids, [-1]), self.places)
        segments = g.Gather(g.Reshape(self.segments, [-1]), self.places)
        positions = g.Mod(self.places, g.Gather(self.shape, 1))
        tokens = g.rows(self.weight(names.WORD_EMBEDDINGS), ids)
        table = self.weight(names.SEGMENT_EMBEDDINGS)
        if table is not None:
            tokens = g.Add(tokens, g.Gather(table, segments) if len(table) > 1 else table[0])
        tokens = g.Add(tokens, g.Gather(self.weight(names.POSITION_EMBEDDINGS), positions))
        table = self.weight("bert/embeddings/task_type_embeddings")
        if table is not None:
            tokens = g.Add(tokens, table[0])
        tokens = self._norm(tokens, "bert/embeddings/LayerNorm")
        is_projected = self.config.embedding_size
        return self.linear(tokens, "bert/embeddings/projection") if is_projected else tokens

    def _block(self, tokens: str, scope: str, bias: str, only_firsts: bool) -> str:
        g = self.graph
        norms_first = self.config.pre_layer_norm
        first = f"{scope}/attention/output"
        second = f"{scope}/output"
        inputs = self._norm(tokens, f"{first}/LayerNorm") if norms_first else tokens
        if only_firsts:
            tokens = self.firsts(tokens)
            context = self._attend_firsts(inputs, scope)
        else:
            context = self._attend(inputs, scope, bias)
        tokens = g.Add(self._dense(context, first), tokens)
        tokens = tokens if norms_first else self._norm(tokens, f"{first}/LayerNorm")

        inputs = self._norm(tokens, f"{second}/LayerNorm") if norms_first else tokens
        inner = self._dense(inputs, f"{scope}/intermediate")
        inner = activate(g, inner, self.config.hidden_act)
        tokens = g.Add(self._dense(inner, second), tokens)
        return tokens if norms_first else self._norm(tokens, f"{second}/LayerNorm")

    def _projections(self, scope: str) -> list[tuple[np.ndarray, np.ndarray]]:
        """The query's, the key's and the value's. The scores' scale goes into the first."""
        layers = (f"{scope}/attention/self/{name}" for name in ("query", "key", "value"))
        query, key, value = (
            (self.weight(f"{layer}/kernel"), self.weight(f"{layer}/bias")) for layer in layers
        )
        scale = (self.size // self.heads) ** -0.5
        # Softmax ignores the key's bias.
        return [(query[0] * scale, query[1] * scale), (key[0], np.zeros_like(query[1])), value]

    def _attend(self, tokens: str, scope: str, bias: str) -> str:
        """One product gives all three projections, since each node costs an engine some time."""
        g = self.graph
        kernel, biases = (
            np.concatenate(p, -1) for p in zip(*self._projections(scope), strict=True)
        )
        projected = g.dense(tokens, f"{scope}/attention/self", kernel, biases)
        by_head = g.Reshape(projected, [-1, 3 * self.heads, self.size // self.heads])
        query, key, value = g.split(g.Gather(by_head, self.ranks), 3, axis=2)  # [B, T, A, D]
        query, value = (g.Transpose(v, perm=[0, 2, 1, 3]) for v in (query, value))
        scores = g.MatMul(query, g.Transpose(key, perm=[0, 2, 3, 1]))  # [B, A, T, T]
        context = g.MatMul(g.Softmax(g.Add(scores, bias), axis=3), value)
        context = g.Reshape(g.Transpose(context, perm=[0, 2, 1, 3]), [-1, self.size])
        return g.Gather(context, self.places)

    def _attend_firsts(self, tokens: str, scope: str) -> str:
        """Attention for [CLS] alone, without giving every token a key and a value.

        The one query is multiplied by the keys' weights, and the mixed tokens by the values'.
        """
        g = self.graph
        split = self.size, self.heads, -1
        (query, query_bias), (key, _), (value, value_bias) = self._projections(scope)
        grid = self.to_grid(tokens, self.size)  # [B, T, H]

        def by_head(values: str, weights: np.ndarray) -> str:
            product = g.MatMul(g.Transpose(values, perm=[1, 0, 2]), g.matrix(weights), name=BY_HEAD)
            return g.Transpose(product, perm=[1, 0, 2])

        asked = g.Add(g.MatMul(self.firsts(tokens), g.matrix(query)), query_bias)
        asked = g.Reshape(asked, [-1, self.heads, self.size // self.heads])  # [B, A, D]
        asked = by_head(asked, key.reshape(split).transpose(1, 2, 0))  # [B, A, H]
        scores = g.MatMul(asked, g.Transpose(grid, perm=[0, 2, 1]))  # [B, A, T]
        mixed = g.MatMul(g.Softmax(g.Add(scores, g.Unsqueeze(self.bias, [1])), axis=2), grid)
        context = by_head(mixed, value.reshape(split).transpose(1, 0, 2))  # [B, A, D]
        return g.Add(g.Reshape(context, [1, -1, self.size]), value_bias)

    def _dense(self, inputs: str, scope: str) -> str:
        layer = self.weight(f"{scope}/dense/kernel"), self.weight(f"{scope}/dense/bias")
        return self.graph.dense(inputs, scope, *layer)

    def _norm(self, tokens: str, scope: str) -> str:
        gamma, beta = self.weight(f"{scope}/gamma"), self.weight(f"{scope}/beta")
        epsilon = float(self.config.layer_norm_eps)
        return self.graph.LayerNormalization(tokens, gamma, beta, epsilon=epsilon)


def activate(g: GraphWriter, values: str, name: str) -> str:
    op, attributes = _ACTIVATIONS[name]
    return getattr(g, op)(values, **attributes)


def _output(g: GraphWriter, vectors: str, layer: Any) -> str:
    return g.Add(g.MatMul(vectors, layer.kernel.numpy().T), layer.bias.numpy())


def _pooled(pooling: Any, encoder: _Encoder, g: GraphWriter) -> str:
    tokens = encoder.encode(only_firsts=not pooling.reads_all)
    if not pooling.reads_all:
        first = g.Squeeze(tokens, [0])
        if pooling.kind == "first":
            return first
        return activate(g, encoder.linear(first, names.POOLER), encoder.config.pooler_act)
    grid = encoder.to_grid(tokens, encoder.size)
    if pooling.kind == "max":
        real = g.Where(g.Unsqueeze(encoder.is_real, [2]), grid, MASKED_SCORE)
        return g.ReduceMax(real, [1], keepdims=0)
    scores = encoder.bias
    if pooling.kind == "attention":
        scores = g.Add(scores, g.ReduceSum(g.Mul(grid, pooling.query.numpy()), [2], keepdims=0))
    return g.Squeeze(g.MatMul(g.Unsqueeze(g.Softmax(scores, axis=1), [1]), grid), [1])


def _pooled_head(head: Any, encoder: _Encoder, g: GraphWriter) -> None:
    pooled = _pooled(head.pooling, encoder, g)
    size = encoder.size
    if not isinstance(head, ClassifierHead):
        if head.dense is not None:
            kernel = head.dense.kernel.numpy()
            size = kernel.shape[1]
            pooled = g.Add(g.MatMul(pooled, kernel), head.dense.bias.numpy())
            pooled = activate(g, pooled, head.activation)
        g.output("pooled", pooled, "batch", size)
        return
    levels = [_output(g, pooled, head.levels[0])]
    for level in head.levels[1:]:
        levels.append(_output(g, g.Concat(pooled, g.Softmax(levels[-1], axis=1), axis=1), level))
    logits = g.Concat(*levels, axis=1)
    if head.scale:
        mean, deviation = map(float, head.scale)
        logits = g.Add(g.Mul(logits, deviation), mean)
    g.output("logits", logits, "batch", sum(level.bias.shape[0] for level in head.levels))
    if head.centres is not None:
        length = g.Max(g.ReduceL2(pooled, [1]), 1e-6)
        cosines = g.MatMul(g.Div(pooled, length), head.centres.T)
        g.output("nearness", g.ReduceMax(cosines, [1], keepdims=0), "batch")


def _token_head(head: Any, encoder: _Encoder, g: GraphWriter) -> None:
    classes = head.linear.bias.shape[0]
    logits = encoder.to_grid(_output(g, encoder.encode(only_firsts=False), head.linear), classes)
    logits = g.Where(g.Unsqueeze(encoder.is_real, [2]), logits, MASKED_SCORE)
    padded = g.Pad(logits, [0, 0, 0, 0, head.width, 0], MASKED_SCORE)
    logits = g.Slice(padded, [0], [head.width], [1])
    if isinstance(head, CrfHead):
        logits = activate(g, logits, head.activation)
        each = g.Concat(g.Slice(encoder.shape, [0], [1]), [classes, classes], axis=0)
        transitions = g.Expand(head.transitions.numpy(), each)
        g.output("transitions", transitions, "batch", classes, classes)
    g.output("logits", logits, "batch", head.width, classes)
