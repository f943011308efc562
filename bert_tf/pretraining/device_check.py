"""Trains a small made-up model with the real commands, and compares the results with a CPU's."""

import dataclasses
import functools
import json
import os
import time
import zlib

import numpy as np
import tabulate

from bert_tf import storage
from bert_tf.batching import records
from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.tf1 import bundle
from bert_tf.errors import UserError
from bert_tf.inference.engines.keras_model import build_model
from bert_tf.model.config import BertConfig
from bert_tf.pretraining.streams import Stream
from bert_tf.pretraining.survey import Lengths
from bert_tf.runtime.devices import Devices
from bert_tf.tasks.pretraining import Pretraining
from bert_tf.training.options import Schedule, TrainOptions
from bert_tf.training.trainer import Trainer, batch_layout

# From a CPU, in float32.
GOLDEN = {
    "Masked-word loss": 3.17236,
    "Next-sentence loss": 0.53281,
    "Size of Adam's gradient average": 0.25734,
    "Classifier's loss": 0.68895,
}
TOLERANCE = 0.03  # Relative. Even in float32, TPUs and recent GPUs multiply with fewer digits.
TIMED_MODEL = BertConfig(30522)  # BERT-Base.
TIMED_SECONDS = 20
TIMED_ROWS = 32  # On each replica.

_TIMED_LENGTHS = Lengths(128, 20)
_MARKERS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_WORDS = [f"w{number}" for number in range(59)]
_MODEL = BertConfig(64, 32, 2, 2, 64, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
_BATCH_SIZE = 256
_STEPS = 16


def prepare(folder: str, devices: Devices) -> list[list[str]]:
    """Writes the inputs, and gives the commands that train on them. The second one resumes."""
    if not devices.anyone(devices.writes) or _BATCH_SIZE % devices.replicas:
        raise UserError(
            f"The check needs 1, 2, 4 … or {_BATCH_SIZE} devices, and cannot be a dry run."
        )
    if devices.writes:
        _write_model(f"{folder}/model", devices)
        _write_records(f"{folder}/records", Lengths(16, 3))
        _write_records(f"{folder}/long", _TIMED_LENGTHS, shortest=_TIMED_LENGTHS.max_seq_length)
        _write_rows(f"{folder}/rows.tsv")
    devices.wait_for_all()
    if devices.anyone(not storage.exists(f"{folder}/rows.tsv")):
        raise UserError("Not every host sees --scratch_dir. Name a bucket, or a shared disk.")

    both = [f"--init_checkpoint={folder}/model/bert_model.ckpt", "--do_train", "--seed=1"]
    both += [f"--train_batch_size={_BATCH_SIZE}", f"--eval_batch_size={_BATCH_SIZE}"]
    pretraining = ["run_pretraining", *both, f"--input_file={folder}/records", "--pack_records"]
    pretraining += ["--learning_rate=3e-3", "--num_warmup_steps=2", f"--output_dir={folder}/a"]
    classifier = ["run_classifier", *both, "--labels=0,1", "--max_seq_length=16", "--do_eval"]
    classifier += ["--head_dropout=0"]  # Each kind of device draws other masks.
    classifier += [f"--{split}_file={folder}/rows.tsv" for split in ("train", "dev")]
    return [
        [*pretraining, f"--num_train_steps={_STEPS // 2}"],
        [*pretraining, f"--num_train_steps={_STEPS}", "--do_eval", "--max_eval_steps=2"],
        [*classifier, "--learning_rate=3e-4", "--num_train_epochs=4", f"--output_dir={folder}/b"],
    ]


def compare(folder: str, devices: Devices) -> None:
    pretrained, tuned = (_scores(f"{folder}/{run}/eval_results.txt") for run in "ab")
    tensors = bundle.Checkpoint(bundle.step_prefix(f"{folder}/a", _STEPS))
    size = np.sqrt(sum(np.square(tensors[n]).sum() for n in tensors if n.endswith("/adam_m")))
    found = pretrained["masked_lm_loss"], pretrained["next_sentence_loss"], size, tuned["eval_loss"]
    rows = [
        (name, golden, value, abs(value / golden - 1))
        for (name, golden), value in zip(GOLDEN.items(), found, strict=True)
    ]
    print(
        tabulate.tabulate(
            rows, ["", "On a CPU", "Here", "Difference"], floatfmt=("", ".5f", ".5f", ".3%")
        )
    )
    devices.wait_for_all()  # If the check fails, the chief removes the files.
    wrong = [name for name, *_, difference in rows if not difference <= TOLERANCE]  # Also NaN.
    if wrong:
        raise UserError(
            f"On {devices}, these are not within {TOLERANCE:.0%} of a CPU's: {', '.join(wrong)}. "
            "Do not train there. Please report this table as a bug."
        )
    print(f"On {devices}, all are within {TOLERANCE:.0%} of a CPU's.", flush=True)


def print_speed(folder: str, devices: Devices) -> None:
    """Pre-training from a file, with dropout. The first call compiles, so it is not timed."""
    lengths = _TIMED_LENGTHS
    options = TrainOptions(train_batch_size=TIMED_ROWS * devices.replicas)
    stream = Stream([f"{folder}/long"], lengths, batch_layout(options, devices), lambda b, _: b, 0)
    untrained = open_weights(ModelOptions(bert_config_file=f"{folder}/model/bert_config.json"))
    model = build_model(dataclasses.replace(untrained, config=TIMED_MODEL), Pretraining(), devices)
    feed = functools.partial(stream.for_training, 0, False)
    trainer = Trainer(model, Pretraining(), feed, Schedule(10**6, 10**4), options, devices)
    trainer.train(1)
    start = time.perf_counter()
    steps = 0
    each_call = min(devices.steps_per_call, 100)
    while not steps or devices.anyone(time.perf_counter() - start < TIMED_SECONDS):
        trainer.train(each_call)
        steps += each_call
    speed = steps * options.train_batch_size / (time.perf_counter() - start)
    print(
        f"Pre-training BERT-Base at length {lengths.max_seq_length}, in {devices.precision} and "
        f"batches of {options.train_batch_size}: {speed:,.1f} examples a second."
    )


def _write_model(folder: str, devices: Devices) -> None:
    """NumPy draws the weights, since each kind of device has random numbers of its own."""
    storage.write_text(f"{folder}/vocab.txt", "\n".join([*_MARKERS, *_WORDS, ""]))
    storage.write_text(f"{folder}/bert_config.json", json.dumps(_MODEL.to_dict()))
    with devices.cpu_scope():
        untrained = open_weights(ModelOptions(bert_config_file=f"{folder}/bert_config.json"))
        weights = build_model(untrained, Pretraining(), Devices()).named_weights()
    shapes = {name: weight.shape for name, weight in weights.items()}
    shapes |= {"output_weights": (2, _MODEL.hidden_size), "output_bias": (2,)}
    tensors = {
        name: np.random.RandomState(zlib.crc32(name.encode()))
        .normal(name.endswith("/gamma"), 0.1, shape)
        .astype(np.float32)
        for name, shape in shapes.items()
    }
    bundle.write(os.path.join(folder, "bert_model.ckpt"), tensors)


def _text(random: np.random.RandomState, half: int, most: int) -> list[int]:
    """Words that are mostly from one half of the vocabulary, which is what there is to learn."""
    count = random.randint(3, most + 1)
    words = random.randint(0, 12, count)
    halves = np.where(random.rand(count) < 0.1, 1 - half, half)
    return (words + 30 * halves).tolist()


def _write_rows(path: str) -> None:
    random = np.random.RandomState(0)
    rows = [(" ".join(_WORDS[n] for n in _text(random, half, 10)), half) for half in [0, 1] * 250]
    storage.write_text(path, "text\tlabel\n" + "".join(f"{t}\t{n}\n" for t, n in rows))


def _write_records(path: str, lengths: Lengths, shortest: int = 6) -> None:
    random = np.random.RandomState(1)
    (width, masks) = lengths
    with records.writing(path) as write:
        for half in [0, 1] * 500:
            size = random.randint(shortest, width + 1)
            words = np.resize(_text(random, half, width), size - 2) + len(_MARKERS)
            ids = np.pad([2, *words, 3], (0, width - size))
            positions = 1 + random.permutation(size - 2)[:masks]
            labels = ids[positions]
            ids[positions] = _MARKERS.index("[MASK]")
            features = {
                "input_ids": ids,
                "input_mask": np.sign(ids),
                "segment_ids": np.sign(ids) * (np.arange(width) > size // 2),
                "masked_lm_positions": positions,
                "masked_lm_ids": labels,
                "masked_lm_weights": np.ones(masks),
                "next_sentence_labels": np.array([half]),
            }
            write(records.serialize({name: value.tolist() for name, value in features.items()}))


def _scores(path: str) -> dict[str, float]:
    lines = storage.read_bytes(path).decode().splitlines()
    return {name: float(value) for name, value in (line.split(" = ") for line in lines)}
