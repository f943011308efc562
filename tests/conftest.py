import logging
import os
import shutil

import hypothesis
import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import bert_tf  # noqa: F401  It chooses TensorFlow's kernels, so it must come first.

# isort: split
import tensorflow as tf

from tests.support import MICRO, PRETRAINING, copy_model, run

# The CPU can be split only before its first use, so it is split for all tests.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 8
)
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _messages(caplog):
    caplog.set_level(logging.INFO, "absl")


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory):
    return copy_model("pretrained", tmp_path_factory.mktemp("models") / "pretrained")


@pytest.fixture(scope="session")
def undropped(tmp_path_factory):
    """The pre-trained micro model, with dropout off."""
    target = tmp_path_factory.mktemp("models") / "undropped"
    return copy_model("pretrained", target, "bert_config_no_dropout.json")


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """A task that the micro model can learn, in rows that are sorted by label."""
    folder = tmp_path_factory.mktemp("colours")
    things = ["lantern", "basket", "ladder", "kettle", "violin", "compass"]
    for split, people in (("train", ["Ada", "Boris", "Chen", "Dana"]), ("dev", ["Hana"])):
        rows = [
            f"{person} lifted the {word} {thing}{' at the market' * (len(thing) % 3)}.\t{label}\n"
            for word, label in (("red", "红"), ("old", "old"), ("shiny", "shiny"))
            for person in people
            for thing in things
        ]
        (folder / f"{split}.tsv").write_text("body\tlabel\n" + "".join(rows))
    return folder


@pytest.fixture(scope="session")
def colour_flags(pretrained, colours):
    return {
        "init_checkpoint": pretrained,
        "train_file": colours / "train.tsv",
        "dev_file": colours / "dev.tsv",
        "text_column": "body",
        "max_seq_length": 24,
        "train_batch_size": 8,
        "learning_rate": 2e-3,
        "num_train_epochs": 20,
        "seed": 12345,
    }


@pytest.fixture(scope="session")
def trained(colour_flags, tmp_path_factory):
    """A run folder of ours. Tests must not change it."""
    folder = tmp_path_factory.mktemp("models") / "trained"
    run("run_classifier", output_dir=folder, **colour_flags)
    return folder


@pytest.fixture(scope="session")
def micro_tokenizer():
    from bert_tf.text.tokenizer import Tokenizer
    from bert_tf.text.vocabulary import Vocabulary

    return Tokenizer(Vocabulary.read(str(MICRO / "vocab.txt")))


@pytest.fixture(scope="session")
def exported(trained, tmp_path_factory):
    """An export of `trained`, moved after its run folder was deleted."""
    scratch = tmp_path_factory.mktemp("exports")
    shutil.copytree(trained, scratch / "run")
    run("export", model_dir=scratch / "run", export_dir=scratch / "first")
    shutil.rmtree(scratch / "run")
    return (scratch / "first").rename(scratch / "moved")


@pytest.fixture(scope="session")
def one_device(undropped, tmp_path_factory):
    """A few steps of pre-training with dropout off, for split-up runs to be compared with."""
    folder = tmp_path_factory.mktemp("models") / "one_device"
    run("run_pretraining", init_checkpoint=undropped, output_dir=folder, **PRETRAINING)
    return folder
