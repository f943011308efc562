"""What the tests of JAX run in a process of its own, since Keras has one back end in a process.

Nothing here imports Keras before `set_up`.
"""

import contextlib
import io
import logging
import os
import signal
import threading
from unittest import mock

import numpy as np
import pytest

from tests import support

ENVIRONMENT = {
    "KERAS_BACKEND": "jax",
    "JAX_PLATFORMS": "cpu",  # So it looks for no TPU.
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",  # These models take longer to compile than to run.
}
# For a process of its own, to run before the command.
QUICK_CHECK = """
from bert_tf import BertConfig
from bert_tf.pretraining import device_check
device_check.TIMED_MODEL, device_check.TIMED_SECONDS = BertConfig(64, 8, 1, 1, 8), 0
"""


def set_up():
    os.environ.update(ENVIRONMENT, JAX_NUM_CPU_DEVICES="8")


def run(command, **flags):
    """Gives what the command printed, and how often XLA compiled a step."""
    import jax

    printed, logged = io.StringIO(), io.StringIO()
    logging.getLogger("jax").addHandler(handler := logging.StreamHandler(logged))
    with jax.log_compiles(), contextlib.redirect_stdout(printed):
        support.run(command, backend="jax", **flags)
    logging.getLogger("jax").removeHandler(handler)
    return printed.getvalue(), logged.getvalue().count("Compiling jit(pure_step)")


def run_until(step, command, **flags):
    """On either back end."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        support.signal_at(monkeypatch, {step - 1: signal.SIGTERM})
        with pytest.raises(KeyboardInterrupt):
            support.run(command, **flags)


def run_and_weigh(command, **flags):
    """Also gives the share of each variable that one device held at the last save."""
    from bert_tf.runtime.jax.devices import JaxDevices

    shares, fetch = {}, JaxDevices.fetch

    def weigh(devices, variables):
        for name, variable in variables.items():
            shares[name] = variable.value.addressable_data(0).size / variable.value.size
        return fetch(devices, variables)

    with mock.patch.object(JaxDevices, "fetch", weigh):
        return *run(command, **flags), shares


def dry_run(command, **flags):
    """Also lowers each step for a GPU. Gives the report, and each step's platforms and devices."""
    from bert_tf.runtime.jax.steps import _Steps

    found, lowered = [], _Steps.lowered

    def for_both(steps, batches, platform):
        for exported in (lowered(steps, batches, name) for name in (platform, "cuda")):
            found.append((*exported.platforms, exported.nr_devices))

    with mock.patch.object(_Steps, "lowered", for_both):
        return run(command, tpu_dry_run=True, **flags)[0], found


def predict(folder, texts, **options):
    import bert_tf

    return bert_tf.load(folder, **options).predict(texts, batch_size=8)


def use_the_other_functions(folder, page):
    """On either back end."""
    import bert_tf

    bert_tf.show_attention(folder, "the red kettle", output_file=page)
    vectors = bert_tf.embed(["the red kettle", "Ada"], folder).tolist()
    return bert_tf.fill_mask(folder, "the [MASK] kettle", "Ada"), vectors


def fit_in_keras(folder, inputs):
    """Gives the losses of a user's own model."""
    import keras

    import bert_tf

    given = {name: keras.Input(v.shape[1:], dtype="int32") for name, v in inputs.items()}
    pooled = bert_tf.load_encoder(folder)(given)["pooled_output"]
    model = keras.Model(given, keras.layers.Dense(1)(pooled))
    model.compile(keras.optimizers.Adam(3e-3), "mse")
    return model.fit(inputs, np.arange(6.0), epochs=60, verbose=0).history["loss"]


def encode(folder, inputs):
    import jax

    import bert_tf

    encoder = bert_tf.load_encoder(folder, skip_padding=True)
    # As arguments: weights that `jit` captures become constants, which it copies many times over.
    trained = [variable.value for variable in encoder.trainable_variables]
    others = [variable.value for variable in encoder.non_trainable_variables]
    outputs, _ = jax.jit(encoder.stateless_call)(trained, others, inputs)
    return jax.tree.map(np.asarray, outputs)


def logits_and_gradients(attention, **layer):
    """Of a packed batch, on either back end."""
    import jax
    import keras
    import tensorflow as tf
    from keras import ops

    from bert_tf.backends import native
    from bert_tf.batching import packing
    from tests.model.test_variants import INPUTS, model_of

    model = model_of(attention, **layer)

    def loss(batch):
        logits = model(batch)["logits"]
        return ops.mean(logits * np.linspace(-1, 1, 18, dtype="f").reshape(6, 3)), logits

    def step(batch):
        logits, found = native.gradients(lambda: loss(batch), model.named_weights(), {})
        return {"logits": logits, **found}

    on_jax = keras.backend.backend() == "jax"
    traced = jax.jit(step) if on_jax else tf.function(step, autograph=False)
    results = traced(packing.pack_one(INPUTS, (4, 19)))
    return {name: np.asarray(value) for name, value in results.items()}


def with_a_mock_gpu(capability, dtype, seed):
    """Gives a block's output on a CPU and on that GPU, and the kernels that the GPU asked for."""
    import jax

    from bert_tf.model.block import Block
    from bert_tf.model.config import BertConfig
    from bert_tf.model.layout import TokenLayout

    block = Block(BertConfig(9, 16, 1, 2, 8, initializer_range=0.5), dtype=dtype)
    layout = TokenLayout({"input_mask": np.array([[1, 1, 1, 2, 2, 0]])}, False)
    tokens = np.random.default_rng(0).normal(size=(6, 16)).astype("f")
    gpu = mock.Mock(platform="gpu", device_kind="NVIDIA", compute_capability=capability)
    asked, attend = [], jax.nn.dot_product_attention

    def without_cudnn(*inputs, implementation, **options):
        asked.append(implementation)
        return attend(*(x.astype("float32") for x in inputs), **options).astype(inputs[0].dtype)

    def output():
        return np.float32(jax.jit(lambda x: block(x, layout=layout, seed=seed)[0])(tokens))

    plain, mesh = output(), mock.Mock(abstract_device=gpu)
    with (
        mock.patch.object(jax.sharding, "get_abstract_mesh", return_value=mesh),
        mock.patch.object(jax, "local_devices", return_value=[gpu]),
        mock.patch.object(jax.nn, "dot_product_attention", without_cudnn),
    ):
        return plain, output(), asked


def check_device(**flags):
    import bert_tf
    from bert_tf.pretraining import device_check

    quick = {"TIMED_MODEL": bert_tf.BertConfig(64, 8, 1, 1, 8), "TIMED_SECONDS": 0}
    with mock.patch.multiple(device_check, TOLERANCE=2e-4, **quick):
        return run("check_device", **flags)[0]


def seeds_of_replicas(command, **flags):
    import jax

    from bert_tf.training.trainer import Trainer

    seeds, gradients = [], Trainer.gradients

    def spy(self, groups, totals, seed):
        jax.debug.callback(lambda value: seeds.append(tuple(value.tolist())), seed)
        return gradients(self, groups, totals, seed)

    with mock.patch.object(Trainer, "gradients", spy):
        run(command, **flags)
    return seeds


def connect_to_a_mock_tpu(shared=None, hosts=1, **flags):
    """Gives the devices' description, and how the hosts were joined."""
    import jax

    from bert_tf.runtime import devices
    from bert_tf.runtime.options import DeviceOptions

    cores = [mock.Mock(platform="tpu", process_index=0) for _ in range(4)]
    with (
        mock.patch("bert_tf.runtime.jax.devices.has_tpu_runtime", return_value=True),
        mock.patch.object(jax, "devices", {"tpu": cores}.get),
        mock.patch.object(jax.distributed, "initialize") as initialize,
        mock.patch(
            "bert_tf.runtime.jax.devices.Mesh", lambda d, _: mock.Mock(devices=d, size=len(d))
        ),
        mock.patch("atexit.register"),
        mock.patch.object(jax, "process_count", return_value=hosts),
    ):
        found = devices.connect(
            DeviceOptions(use_tpu=True, iterations_per_loop=50, **flags), **shared or {}
        )
    return str(found), found.steps_per_call, initialize.call_count


def lower_dropout():
    """Gives its code for a TPU and for a GPU, and its factors here."""
    import jax

    from bert_tf.backends import native

    factors = jax.jit(lambda seed: native.dropout_factors(np.zeros((40, 50), "f"), 0.1, seed))
    seed = np.array([1, -2], np.int32)
    lowered = (jax.export.export(factors, platforms=[name])(seed) for name in ("tpu", "cuda"))
    return *(one.mlir_module() for one in lowered), np.asarray(factors(seed))


def lower_both_steps():
    """Gives their code for a TPU, and the threads that took training's batches."""
    from bert_tf.runtime.jax import steps
    from tests.runtime import numpy_steps

    feeders = set()

    def feed(host):
        for batch in numpy_steps.packed_batches():
            feeders.add(threading.current_thread().name)
            yield batch

    trainer = numpy_steps.trainer_for(feed)
    trainer.train(2)
    model, batch = trainer.model, next(numpy_steps.packed_batches())

    def answer(groups):
        return model({name: value[0] for name, value in groups.items()})

    both = trainer.steps, steps.Evaluation(answer, model, trainer.devices)
    return *(one.lowered(batch, "tpu").mlir_module() for one in both), feeders
