import re

import keras
import numpy as np

from bert_tf.backends import NestedScope, native
from tests.support import ROOT


def test_only_the_back_ends_and_the_runtime_know_which_one_runs():
    knowing = re.compile(r"(import|from) jax\b|backend\.backend\(")
    paths = (path for path in ROOT.glob("bert_tf/**/*.py") if knowing.search(path.read_text()))
    assert {path.relative_to(ROOT).parts[1] for path in paths} == {"backends", "runtime"}


def test_a_weight_that_is_not_used_has_no_gradient_and_so_no_decay():
    weights = {name: keras.Variable(3.0) for name in ("used", "dropped", "untouched")}

    def function(offset):
        outputs = {name: weights[name] * offset for name in ("used", "dropped")}
        return outputs["used"] ** 2, outputs["dropped"]

    result, found = native.gradients(function, weights, {"offset": keras.ops.array(2.0)})
    assert float(result) == 6
    assert {name: float(value) for name, value in found.items()} == {"used": 24, "offset": 36}


def test_an_inner_scope_keeps_the_values_of_the_outer_one():
    first, second = keras.Variable(0.0), keras.Variable(0.0)
    with NestedScope([(first, 1.0), (second, 1.0)]), NestedScope([(second, 2.0)]):
        np.testing.assert_equal([float(first.value), float(second.value)], [1, 2])
