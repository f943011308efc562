import json
import shlex
import shutil

import pytest

import bert_tf
from bert_tf import UserError
from bert_tf.commands import main
from bert_tf.errors import Interrupted
from bert_tf.pretraining import preparation
from tests.support import MICRO, assert_same_tensors, run, scores_in, signal_at, tensors_in

CORPUS = MICRO / "corpus.txt"


@pytest.fixture(scope="module")
def adapting(pretrained):
    files = {"input_file": CORPUS, "init_checkpoint": pretrained}
    return files | {"num_train_steps": 6, "train_batch_size": 8, "max_seq_length": 32}


@pytest.fixture(scope="module")
def adapted(adapting, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapted") / "run"
    run("pretrain", output_dir=folder, **adapting)
    return folder


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_model_is_adapted_and_compared_with_its_start(adapted):
    scores = scores_in(adapted)
    assert scores["global_step"] == 6
    assert scores["before_mask_token_loss"] != scores["mask_token_loss"] < scores["unigram_loss"]
    assert scores["tokens_per_second"] > 0
    assert "Filled gaps" in (adapted / "report.html").read_text()
    assert json.loads((adapted / "bert_config.json").read_text())["hidden_dropout_prob"] == 0.1


def test_a_stopped_command_goes_on_without_reading_the_documents(
    adapting, adapted, tmp_path, monkeypatch
):
    signal_at(monkeypatch, {2: 15})
    with pytest.raises(Interrupted, match="step 3"):
        run("pretrain", output_dir=tmp_path, **adapting)
    monkeypatch.setattr("bert_tf.pretraining.corpus.reading.read_sentences", None)
    run("pretrain", output_dir=tmp_path, **adapting)
    assert_same_tensors(tensors_in(tmp_path), tensors_in(adapted))
    before = [scores_in(folder)["before_mask_token_loss"] for folder in (tmp_path, adapted)]
    assert before[0] == before[1]


@pytest.mark.slow
def test_a_new_model_is_what_the_printed_commands_make(tmp_path, caplog):
    first, second = tmp_path / "a", tmp_path / "b"
    flags = {"size": "tiny", "num_train_steps": 40, "max_seq_length": 32, "train_batch_size": 16}
    run("pretrain", input_file=CORPUS, output_dir=first, **flags)
    scores = scores_in(first)
    assert scores["mask_token_loss"] < scores["unigram_loss"] - 0.5
    assert (
        len(bert_tf.load_tokenizer(first).vocabulary)
        == bert_tf.load_encoder(first).config.vocab_size
    )

    lines = [m.split("\n")[1] for m in caplog.messages if m.startswith("The same as:")]
    (second / "records").mkdir(parents=True)
    shutil.copy(next(first.glob("records/*bert_config.json")), second / "records")
    commands = [shlex.split(line.replace(str(first), str(second)))[1:] for line in lines]
    assert [name for name, *_ in commands] == [
        "build_vocab",
        "create_pretraining_data",
        "run_pretraining",
    ]
    for name, *arguments in commands:
        main.execute(name, arguments)
    assert_same_tensors(tensors_in(second), tensors_in(first))


@pytest.mark.slow
def test_a_second_phase_has_longer_records_and_its_own_rate(adapting, adapted, tmp_path):
    folder = shutil.copytree(adapted, tmp_path / "run")
    phase = {"max_seq_length": 64, "learning_rate": 1e-5, "train_batch_size": 4}
    run("pretrain", output_dir=folder, **adapting | phase | {"num_train_steps": 8})
    stored = json.loads((folder / "bert_tf.json").read_text())["run"]
    assert (stored["options"]["learning_rate"], stored["stream"]["since"]) == (1e-5, 6)
    assert "before_mask_token_loss" not in scores_in(folder)  # That was of other records.


@pytest.mark.slow
def test_labelled_rows_say_whether_it_helped(adapting, adapted, colours, tmp_path, caplog):
    folder = shutil.copytree(adapted, tmp_path / "run")
    rows = {"train_file": colours / "train.tsv", "text_column": "body", "num_seeds": 2}
    run("pretrain", output_dir=folder, **adapting, **rows)
    result = caplog.messages[-1].splitlines()[1]
    verdict = result[result.index("Pre-training ") :]
    assert "with 2 seeds" in verdict
    assert verdict in (folder / "report.html").read_text()
    means = []
    for side in ("before", "after"):
        runs = list(folder.glob(f"fine_tuned/{side}-*"))
        means.append(sum(scores_in(one)["eval_accuracy"] for one in runs) / 2)
    assert "from {:.3f} to {:.3f}".format(*means) in verdict
    assert_same_tensors(tensors_in(folder), tensors_in(adapted))


def test_other_documents_do_not_replace_a_run(adapting, adapted, tmp_path):
    (tmp_path / "other.txt").write_text(CORPUS.read_text() + "One more.\n")
    before = files_in(adapted)
    with pytest.raises(UserError, match="holds a run on other documents"):
        run("pretrain", output_dir=adapted, **adapting | {"input_file": tmp_path / "other.txt"})
    assert files_in(adapted) == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"input_file": "empty.txt"}, "holds no text"),
        ({"input_file": "one.txt"}, "too small to hold a document out"),
        ({"input_file": MICRO / "records.tfrecord"}, "holds records, not documents"),
        ({"input_file": "."}, "lies among the documents"),
        ({"time_budget": "2h", "num_train_steps": None}, r"by heart.*--time_budget=[\d.]+s"),
        ({"num_train_steps": 10**6}, r"by heart.*--num_train_steps=\d{3}\."),
        ({"time_budget": "1m"}, "both say when to stop"),
        ({"time_budget": "30"}, "no length of time"),
        ({"size": "tiny"}, "--init_checkpoint is not for a new --size"),
        ({"max_seq_length": 4096}, "Lower --max_seq_length"),
        ({"train_batch_size": 9, "gradient_accumulation_steps": 2}, "cannot be shared evenly"),
        ({"train_file": "few.csv"}, "has 2 rows"),
        ({"label_column": "topic"}, "is for the labelled rows"),
    ],
)
def test_bad_input_is_refused_before_any_work(adapting, flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.txt").write_text("\n")
    (tmp_path / "one.txt").write_text("Ada lifted the kettle.\n")
    (tmp_path / "few.csv").write_text("text,label\nred,a\nold,b\n")
    with pytest.raises(UserError, match=message):
        run("pretrain", output_dir="run", **adapting | flags)
    assert not (tmp_path / "run").exists()


def test_text_is_not_taken_for_records(pretrained, tmp_path):
    flags = {"input_file": CORPUS, "init_checkpoint": pretrained, "do_train": True}
    with pytest.raises(UserError, match="If it is text, give it to `bert-tf pretrain`"):
        run("run_pretraining", output_dir=tmp_path, **flags)


def test_each_of_many_short_files_is_one_document(tmp_path):
    for number in range(12):
        (tmp_path / f"{number}.txt").write_text("A title\n\nA paragraph.\n")
    paths = list(map(str, tmp_path.iterdir()))
    assert preparation._are_single_documents(paths)
    assert not preparation._are_single_documents(paths[:2])
