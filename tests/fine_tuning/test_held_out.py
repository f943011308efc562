"""A score, a threshold or a temperature comes only from rows that the model has not learned."""

import json
import random
import re
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bert_tf
from bert_tf import Example, UserError
from bert_tf.checkpoints.fingerprints import digest_of
from bert_tf.checkpoints.learned_rows import LearnedRows, keys_of
from bert_tf.checkpoints.metadata import Metadata, RunRecord
from bert_tf.tasks.answering.task import Answering
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.learned import _by_position, split_behind
from bert_tf.training.held_out import hold_out
from bert_tf.tuning import folds
from tests.support import MICRO, PRETRAINING, ROOT, copy_model, run, scores_in

CLASSES = Classification(("a", "b"))
TEXTS_OF, NOTHING = CLASSES.what_is_learned, LearnedRows()
TINY = "ad4ffafdc1001921"  # What the last release recorded of a start from Tiny.
WORDS = ["Ada", "Boris", "lifted", "the", "red", "old", "shiny", "kettle", "basket", "ladder"]


def rows_of(numbers):
    return [Example(f"text {n}", label="ab"[n % 2]) for n in numbers]


def random_rows(count, seed):
    rng = random.Random(seed)
    texts = dict.fromkeys(" ".join(rng.choices(WORDS, k=8)) for _ in range(count))
    return [Example(text, label=rng.choice("ab")) for text in texts]


def save(path, rows):
    path.write_text("text,label\n" + "".join(f"{e.text},{e.label}\n" for e in rows))
    return path


def scored_rows(folder):
    return json.loads((folder / "row_scores.json").read_text())["data"]


@settings(max_examples=30)
@given(st.sets(st.integers(60, 10**6), max_size=60), st.floats(0.1, 0.5), st.randoms())
def test_adding_and_shuffling_rows_moves_none_of_the_old_ones(added, fraction, rng):
    old, new = rows_of(range(60)), rows_of([*range(60), *added])
    rng.shuffle(new)
    before, after = (hold_out(rows, fraction, CLASSES, NOTHING) for rows in (old, new))
    assert set(before[0]) <= set(after[0])
    assert set(before[1]) <= set(after[1])


def test_each_class_gives_about_the_share():
    dev = hold_out(rows_of(range(20_000)), 0.1, CLASSES, NOTHING)[1]
    for label in "ab":  # Three standard deviations.
        assert sum(e.label == label for e in dev) == pytest.approx(1000, abs=90)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.integers(0, 99), st.sampled_from("abcd"), st.booleans()), max_size=40),
    st.sets(st.integers(0, 99)),
    st.floats(0.1, 0.8),
)
def test_dev_has_no_learned_repeated_or_made_row_and_train_has_every_class(rows, known, fraction):
    examples = rows_of(range(100, 110))
    for number, label, has_copy in rows:
        examples.append(Example(f"TEXT  {number}" if has_copy else f"text {number}", label=label))
        examples += [Example(f"text {number} again", label=label, is_made=True)] * has_copy
    learned = LearnedRows(keys_of(rows_of(known), TEXTS_OF))
    train, dev = hold_out(examples, fraction, CLASSES, learned)
    held = {e.text.split()[1] for e in dev}
    assert held
    assert not held & {*(e.text.split()[1] for e in train), *map(str, known)}
    assert not any(e.is_made for e in dev)
    assert sum(not e.is_made for e in (*train, *dev)) == 10 + len(rows)
    assert {e.label for e in train} == {e.label for e in examples}
    on_resuming = learned | LearnedRows(keys_of(train, TEXTS_OF))
    assert hold_out(examples, fraction, CLASSES, on_resuming) == (train, dev)


def test_the_rows_that_the_start_held_out_stay_held_out():
    rows = rows_of(range(200))
    train, dev = hold_out(rows[:60], 0.4, CLASSES, NOTHING)
    start = LearnedRows(keys_of(train, TEXTS_OF), keys_of(dev, TEXTS_OF))
    start = LearnedRows.of(Metadata(run=RunRecord(learned=start.as_stored())))
    assert set(hold_out(rows, 0.1, CLASSES, start)[1]) & set(rows[:60]) == set(dev)


def test_keys_never_change_since_models_store_them():
    assert keys_of([Example("The parcel")], TEXTS_OF).tolist() == [2997669674]


def test_the_questions_of_a_passage_stay_together():
    rows = [Example(f"question {n}", f"passage {n % 20}") for n in range(100)]
    sides = [hold_out(rows, 0.3, Answering(), NOTHING)]
    assigned = folds.assign(rows, 3, Answering.what_is_learned, NOTHING)
    for train, dev in [*sides, *(folds.divide(rows, assigned, fold) for fold in range(3))]:
        assert dev
        assert not {e.pair for e in train} & {e.pair for e in dev}


def test_no_fold_holds_out_what_the_start_has_learned():
    rows, learned = rows_of(range(30)), LearnedRows(keys_of(rows_of(range(20)), TEXTS_OF))
    assigned = folds.assign(rows, 2, TEXTS_OF, learned)
    assert {e for fold in (0, 1) for e in folds.divide(rows, assigned, fold)[1]} == set(rows[20:])
    with pytest.raises(UserError, match="needs rows that the starting model has not learned"):
        folds.assign(rows[:21], 2, TEXTS_OF, learned)


@pytest.fixture(scope="module")
def first(pretrained, tmp_path_factory):
    """A run that has learned all of 100 rows, and the rows."""
    folder, rows = tmp_path_factory.mktemp("first"), random_rows(100, 0)
    flags = {"train_file": save(folder / "rows.csv", rows), "num_train_epochs": 0.4}
    run("run_classifier", init_checkpoint=pretrained, output_dir=folder / "run", **flags)
    return folder / "run", rows


def test_training_on_holds_out_only_what_no_earlier_run_has_learned(first, pretrained, tmp_path):
    (start, old), between, new = first, random_rows(30, 1), random_rows(40, 2)
    flags = {"num_train_epochs": 0.3, "train_file": save(tmp_path / "between.csv", between)}
    student = {"init_checkpoint": pretrained, "teacher": start}
    run("run_classifier", output_dir=tmp_path / "second", **student, **flags)
    run("export", model_dir=tmp_path / "second", export_dir=tmp_path / "kept", format="release")
    flags["train_file"] = save(tmp_path / "all.csv", [*new, *old, *between])
    flags |= {"init_checkpoint": tmp_path / "kept", "dev_fraction": 0.3}
    run("train", output_dir=tmp_path / "third", **flags)
    assert scored_rows(tmp_path / "third") == digest_of(hold_out(new, 0.3, CLASSES, NOTHING)[1])


def test_with_no_new_rows_nothing_is_held_out(first, tmp_path, caplog):
    flags = {"init_checkpoint": first[0], "train_file": first[0].parent / "rows.csv"}
    for more in ({"do_eval": True, "dev_fraction": 0.2}, {"folds": 2}):
        with pytest.raises(UserError, match=r"has learned every row|has not learned"):
            run("run_classifier", output_dir=tmp_path, **flags, **more)
    run("train", output_dir=tmp_path, num_train_epochs=0.2, **flags)
    assert "No rows are held out" in caplog.text
    assert not (tmp_path / "eval_results.txt").exists()


def test_a_run_that_is_its_own_start_is_not_told_to_overwrite_itself(first, tmp_path):
    flags = {"init_checkpoint": first[0], "output_dir": first[0]}
    with pytest.raises(UserError, match=r"other data[^.]*\. To build on it, use a new"):
        run("run_classifier", train_file=save(tmp_path / "a.csv", random_rows(40, 7)), **flags)


def test_files_are_scored_on_their_new_rows_alone(first, tmp_path, capsys):
    (start, old), new = first, random_rows(20, 3)
    mixed = save(tmp_path / "mixed.csv", [*old[:30], *new])
    folder = shutil.copytree(start, tmp_path / "run")
    run("run_classifier", output_dir=folder, dev_file=mixed, test_file=mixed, calibrate=True)
    assert scored_rows(folder) == Metadata.read(str(folder)).run.tuned_on == digest_of(new)
    model = bert_tf.load(folder)
    right = np.mean(
        [
            a["label"] == e.label
            for a, e in zip(model.predict([e.text for e in new]), new, strict=True)
        ]
    )
    assert scores_in(folder)["eval_accuracy"] == pytest.approx(right)
    assert model.evaluate(mixed)["accuracy"] == pytest.approx(right)
    assert f"test_accuracy = {np.float32(right)!s}\n" in (folder / "test_scores.txt").read_text()
    assert len((folder / "predictions.tsv").read_text().splitlines()) == 51
    run("compare", runs=f"{folder},{start}", dev_file=mixed)
    assert ["rows", "scored", "20", "20"] in map(str.split, capsys.readouterr().out.splitlines())


def test_training_rows_can_be_scored_but_are_not_called_held_out(first, tmp_path, caplog):
    path = first[0].parent / "rows.csv"
    flags = {"init_checkpoint": first[0], "train_file": path, "dev_file": path}
    with pytest.raises(UserError, match="--calibrate needs rows that the model has not learned"):
        run("run_classifier", output_dir=tmp_path, calibrate=True, **flags)
    run("train", output_dir=tmp_path, num_train_epochs=0.2, **flags)
    assert "temperature" not in Metadata.read(str(tmp_path)).task.settings
    assert "100 rows, of which the model has learned 100" in caplog.text
    assert "held-out" not in caplog.text + (tmp_path / "report.html").read_text()


def test_every_question_is_answered_though_only_new_passages_are_scored(squad_flags, tmp_path):
    paragraphs = json.loads(squad_flags["train_file"].read_text())["data"][0]["paragraphs"]
    (path := tmp_path / "train.json").write_text(json.dumps({"paragraphs": paragraphs[:18]}))
    flags = squad_flags | {"train_file": path, "num_train_epochs": 0.5}
    run("run_squad", output_dir=tmp_path, **flags)
    assert len(json.loads((tmp_path / "predictions.json").read_text())) == 24
    assert len(json.loads((tmp_path / "row_scores.json").read_text())["rows"]["values"]) == 6


def test_an_earlier_run_shows_its_rows_in_its_records(tmp_path):
    folder = copy_model("classifier", tmp_path / "google")
    (folder / "eval.tf_record").rename(folder / "train.tf_record")
    lines = (MICRO / "mrpc/dev.tsv").read_text().splitlines()[1:]
    rows = [
        dict(zip(("label", "a", "b", "text", "text_pair"), n.split("\t"), strict=True))
        for n in lines
    ]
    rows += [{"label": str(n % 2), "text": f"new {n}", "text_pair": "row"} for n in range(7)]
    (path := tmp_path / "rows.json").write_text(json.dumps(rows))
    run("run_classifier", output_dir=folder, dev_file=path, labels="0,1")
    assert len(json.loads((folder / "row_scores.json").read_text())["rows"]["values"]) == 7

    between = tmp_path / "between.json"  # A later run does not see them, and still passes them on.
    between.write_text(json.dumps(rows[-7:-3]))
    flags = {"train_file": between, "train_batch_size": 4, "num_train_epochs": 1}
    run("run_classifier", init_checkpoint=folder, output_dir=tmp_path / "later", **flags)
    path.write_text(json.dumps([*rows[2:4], *rows[-7:]]))  # Their records spell these two whole.
    run("run_classifier", output_dir=tmp_path / "later", dev_file=path)
    assert len(json.loads((tmp_path / "later/row_scores.json").read_text())["rows"]["values"]) == 3


def test_an_earlier_run_that_left_no_trace_of_its_rows_gets_no_held_out_share(tmp_path):
    flags = {"init_checkpoint": ROOT / "tests/data/release_1/single", "output_dir": tmp_path / "a"}
    flags["train_file"] = save(tmp_path / "rows.csv", random_rows(40, 4))
    with pytest.raises(UserError, match="did not record its rows"):
        run("run_classifier", dev_fraction=0.2, **flags)


def as_earlier_run(start, folder, rows, initial_weights):
    """As the last release left a run on these rows, once its records are deleted."""
    metadata = json.loads((shutil.copytree(start, folder) / "bert_tf.json").read_text())
    metadata["run"] |= {"data": digest_of(rows), "initial_weights": initial_weights}
    del metadata["run"]["learned"]
    (folder / "bert_tf.json").write_text(json.dumps(metadata))
    return folder


def test_an_earlier_run_shows_its_rows_by_its_fingerprint_in_every_command(first, tmp_path, capsys):
    (start, rows), path = first, first[0].parent / "rows.csv"
    train, dev = _by_position(rows, 0.1, keep_together=True)
    old = as_earlier_run(start, tmp_path / "old", train, TINY)
    run("export", model_dir=old, export_dir=tmp_path / "kept", format="release", dev_file=path)
    assert "on 10 dev rows" in capsys.readouterr().out
    run("run_classifier", init_checkpoint=tmp_path / "kept", dev_file=path, output_dir=tmp_path)
    assert scored_rows(tmp_path) == digest_of(dev)
    model = bert_tf.load(old)
    assert model.evaluate(path) == model.evaluate(list(dev)) != model.evaluate(list(train))


def test_an_earlier_run_may_have_started_from_another_whose_rows_are_unknown(
    first, tmp_path, caplog
):
    (start, rows), flags = first, {"train_file": first[0].parent / "rows.csv"}
    second = as_earlier_run(start, tmp_path / "second", rows[:50], "of a run of the user's")
    save(flags.setdefault("test_file", tmp_path / "own.csv"), rows[:50])  # These it shows.
    flags |= {"init_checkpoint": second, "num_train_epochs": 0.2}
    with pytest.raises(UserError, match="did not record its rows"):
        run("run_classifier", output_dir=tmp_path / "a", dev_fraction=0.2, **flags)
    run("train", output_dir=tmp_path / "a", **flags)
    advice = (tmp_path / "a/report.html").read_text()
    assert "Give new rows in" in advice
    assert "dev_fraction=0.1" not in advice

    dev = save(tmp_path / "dev.csv", random_rows(20, 5))
    run("train", output_dir=tmp_path / "b", dev_file=dev, **flags)
    assert "20 rows, some of which the model may have learned" in caplog.text
    assert "held-out" not in caplog.text + (tmp_path / "b/report.html").read_text()


def test_an_export_is_scored_on_new_rows_alone(first, tmp_path, capsys):
    mixed = save(tmp_path / "mixed.csv", [*first[1][:30], *random_rows(20, 3)])
    run("export", model_dir=first[0], export_dir=tmp_path / "a", format="onnx", dev_file=mixed)
    assert "on 20 dev rows" in capsys.readouterr().out


def test_search_scores_only_the_queries_and_pairs_that_were_not_learned(
    pretrained, tmp_path, caplog
):
    texts = [row.text for row in random_rows(60, 6)]
    queries, answers = texts[:30], texts[30:]

    def asked(name, numbers, header="text,text_pair", end=lambda n: ""):
        lines = (f"{queries[n]},{answers[n]}{end(n)}\n" for n in numbers)
        (tmp_path / name).write_text(f"{header}\n{''.join(lines)}")
        return tmp_path / name

    def scored(name, numbers):
        return asked(name, numbers, "text,text_pair,score", lambda n: f",{n % 7 / 7:.2f}")

    def to_find(numbers):
        return asked("queries.csv", numbers, "query,answer")

    flags = {"init_checkpoint": pretrained, "train_batch_size": 4, "num_train_epochs": 1}
    embedder, reranker = tmp_path / "embedder", tmp_path / "reranker"
    run("run_embedder", train_file=asked("a.csv", range(10)), output_dir=embedder, **flags)
    judged = asked("b.csv", range(10, 20), "text,text_pair,label", lambda n: f",{n % 2}")
    run("run_classifier", train_file=judged, output_dir=reranker, **flags)
    bert_tf.build_index(answers, embedder).save(tmp_path / "index")
    index = bert_tf.Index.open(tmp_path / "index")
    assert index.evaluate(to_find(range(30))) == index.evaluate(to_find(range(10, 30)))
    assert "10 of 30 rows are also training rows" in caplog.text
    index.evaluate(to_find(range(30)), reranker=str(reranker))
    assert "20 of 30 rows are also training rows" in caplog.text

    for numbers in (range(30), range(10, 30)):
        run("search", init_checkpoint=embedder, pairs_file=scored("pairs.csv", numbers))
    mixed, new = re.findall(r"pearson = .*", caplog.text)
    assert mixed == new


def test_an_earlier_run_keeps_the_split_that_it_was_trained_on():
    examples = [Example(str(n % 7), label="xy"[n % 2], line=n) for n in range(20)]
    for lines in ([1, 4, 5, 16, 17], [2, 5, 9, 12, 16, 19]):  # Of format versions 1 and 2.
        data = digest_of(e for e in examples if e.line not in lines)
        assert [e.line for e in split_behind(data, examples, 0.25)[1]] == lines
    assert split_behind("of other rows", examples, 0.25) is None


def test_a_glob_that_takes_in_the_held_out_records_is_refused(pretrained, tmp_path):
    for name in ("a", "b"):
        shutil.copy(MICRO / "records.tfrecord", tmp_path / f"{name}.tfrecord")
    files = {"input_file": tmp_path / "*.tfrecord", "eval_file": tmp_path / "b.tfrecord"}
    with pytest.raises(UserError, match=r"b\.tfrecord is in both"):
        run(
            "run_pretraining",
            init_checkpoint=pretrained,
            output_dir=tmp_path,
            **PRETRAINING | files,
        )
