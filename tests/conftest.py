import gc
import json
import logging
import os
import shutil

import hypothesis
import pytest
from selenium import webdriver

os.environ["JAX_PLATFORMS"] = "cpu"  # So that it looks for no TPU.
# Micro models take longer to compile than to run.
os.environ.setdefault(
    "XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
)
if "PYTEST_XDIST_WORKER" in os.environ:  # Idle threads spin, which would slow the other process.
    for name in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(name, "1")

import bert_tf  # noqa: F401  It chooses TensorFlow's kernels, so it must come first.

# isort: split
import tensorflow as tf
from tensorflow.python.data.ops import multi_device_iterator_ops

from tests.support import MICRO, PRETRAINING, ROOT, copy_model, run

gc.set_threshold(100_000, 20, 100)  # Tracing makes many objects, and each collection visits all.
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


def pytest_collection_modifyitems(items):
    """The manual takes minutes. Were it last, the other process would stand idle."""
    items.sort(key=lambda item: item.path.name != "test_manual.py")


@pytest.fixture(scope="session", autouse=True)
def _no_tuner_on_devices():
    """A strategy adds an iterator for each device, which ignores the options of our datasets.

    Once dropped, each can wait a minute for tf.data's tuner to wake.
    """
    create = multi_device_iterator_ops._create_device_dataset
    options = tf.data.Options()
    options.autotune.enabled = False
    multi_device_iterator_ops._create_device_dataset = lambda *a: create(*a).with_options(options)


@pytest.fixture(autouse=True)
def _messages(caplog):
    caplog.set_level(logging.INFO, "absl")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["BERT_TF_CACHE"] = str(tmp_path_factory.mktemp("cache"))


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
def tagger_flags(pretrained, tmp_path_factory):
    """People, and things of two words, in IOB1. The dev sentences need several windows."""
    folder = tmp_path_factory.mktemp("tagged")
    sentences = [
        f"{person} I-PER\nlifted O\nthe O\n{word} I-THING\n{thing} I-THING\n. O\n"
        for person in ("Ada", "Boris", "Chen", "Émile")
        for word in ("red", "old", "shiny")
        for thing in ("lantern", "basket", "ladder", "kettle")
    ]
    long = ["".join(sentences[start::8]) for start in range(8)]
    (folder / "train.txt").write_text("\n".join(sentences[::2] + long))
    (folder / "dev.txt").write_text("\n".join(long))
    files = {"train_file": folder / "train.txt", "dev_file": folder / "dev.txt"}
    rates = {"train_batch_size": 8, "learning_rate": 3e-3, "num_train_epochs": 12}
    return {"init_checkpoint": pretrained, "max_seq_length": 24, **files, **rates}


@pytest.fixture(scope="session")
def own_head_flags(pretrained, tmp_path_factory):
    """Only the price shows the label."""
    path = tmp_path_factory.mktemp("prices") / "rows.csv"
    rows = (
        f"the red kettle,{n % 3},{p},{'dear' if p > 9 else 'cheap'}\n"
        for n, p in enumerate([1, 2, 500, 900] * 4)
    )
    path.write_text("text,days,price,label\n" + "".join(rows))
    head = {"head": f"{ROOT}/examples/numeric_head.py:WithNumbers", "number_columns": "price,days"}
    rates = {"train_batch_size": 8, "learning_rate": 1e-2, "num_train_epochs": 20, "eval_steps": 99}
    return {"init_checkpoint": pretrained, "train_file": path, "dev_file": path} | head | rates


@pytest.fixture(scope="session")
def squad_flags(pretrained, tmp_path_factory):
    """Whatever is asked, the answer is the one person in a passage of two windows."""
    paragraphs = [
        {
            "context": (before := "the old kettle . " * n)
            + person
            + " lifted the basket ." * (5 - n),
            "qas": [
                {
                    "id": f"{person}{n}",
                    "question": "Who?",
                    "answers": [{"text": person, "answer_start": len(before)}],
                }
            ],
        }
        for person in ("Ada", "Boris", "Chen", "Émile")
        for n in range(6)
    ]
    path = tmp_path_factory.mktemp("questions") / "questions.json"
    path.write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))
    rates = {"train_batch_size": 8, "learning_rate": 3e-3, "num_train_epochs": 50}
    lengths = {"max_seq_length": 24, "doc_stride": 12, "max_query_length": 6}
    return (
        {"init_checkpoint": pretrained, "train_file": path, "predict_file": path} | rates | lengths
    )


@pytest.fixture(scope="session")
def browser():
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("needs chromedriver")
    options = webdriver.ChromeOptions()
    switches = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    switches += " disable-component-update disable-sync" + " no-sandbox" * (os.geteuid() == 0)
    for switch in switches.split():
        options.add_argument(f"--{switch}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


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
