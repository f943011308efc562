import shutil
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from selenium.webdriver.support.select import Select

import bert_tf
from bert_tf import Example
from bert_tf.readers.example import Span
from bert_tf.reports import charts, page
from bert_tf.tasks.classification import calibration
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.review import rounded
from bert_tf.tasks.table import scoring_of
from bert_tf.tasks.tagging.task import Tagging
from tests.browsing import on_a_phone, texts_in
from tests.support import MICRO, run, scores_in


def review_of(task, rows, logits):
    return scoring_of(task).review(rows, task.decode({"logits": np.float32(logits)}, {}, rows))


def test_the_page_in_a_browser(browser, pretrained, tmp_path):
    markup = "<img src=x onerror=document.title='no'>"
    rows = "the red kettle\t<b>红</b>\n" * 9 + f"{markup}\tx\n{markup}\ty\n"
    rows += "the red kettle\tz\n"
    for split, copies in (("train", 3), ("dev", 1)):
        own = rows.replace("\t", "\u200b\t") if split == "train" else rows  # The same tokens.
        (tmp_path / f"{split}.tsv").write_text("text\tlabel\n" + own * copies)
    flags = {f"{split}_file": tmp_path / f"{split}.tsv" for split in ("train", "dev")}
    flags |= {"tune_thresholds": True, "train_batch_size": 8, "learning_rate": 3e-3}
    flags |= {"test_file": flags["train_file"], "truncation": "sliding", "max_seq_length": 8}
    run("run_classifier", init_checkpoint=pretrained, output_dir=tmp_path / "my run", **flags)
    browser.get((tmp_path / "my run/report.html").as_uri())

    def texts(selector):
        return texts_in(browser, selector)

    assert texts("#summary")[0].startswith(
        "The model labels 10 of 12 rows (83.3%) correctly. It is"
    )
    _, dev, test, sample = texts("#scores tr")
    assert dev.startswith(f"Dev {scores_in(tmp_path / 'my run')['eval_accuracy']:.3f}*")
    assert dev.endswith("12 rows of …/dev.tsv")
    assert test.endswith("36 rows (36 also in training) of …/train.tsv")
    assert sample.startswith("Training sample 0.833 ")
    assert "tuned on these same rows" in texts("#tuned")[0]
    assert texts("h3")[0].startswith("1. ")
    assert "--output_dir='…/my run-2' " in texts("article pre")[0]
    assert "--output_dir='…/my run' " in texts("#command")[0]
    threshold = f"{bert_tf.load(tmp_path / 'my run').task.thresholds[0]:.3f}"
    assert texts("#classes tr")[1] == "<b>红</b> 0.900 1.000 0.947 9 " + threshold
    assert texts("#confusion tr")[1] == "<b>红</b> 9 0 0 0"

    assert sorted(texts("#mistakes td:first-child")) == [markup, "the red kettle"]
    Select(browser.find_element("tag name", "select")).select_by_visible_text("x (1)")
    assert texts("#mistakes td:first-child") == [markup]
    images = "return [...document.images].map(image => [image.alt, image.naturalWidth > 0])"
    scores = "Dev scores: lines before the thresholds were tuned, stars after"
    assert dict(browser.execute_script(images)) == dict.fromkeys(
        ("Loss", scores, "Share of the texts by length"), True
    )
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    with on_a_phone(browser):
        assert browser.title == "my run · Run report"
        edges = "return [...document.querySelectorAll('#mistakes td')]"
        edges += ".map(cell => cell.getBoundingClientRect().right)"
        assert 300 < max(browser.execute_script(edges)) <= 360


def figures_in(browser, folder):
    """The scores on dev, the rows of the table of classes, and the matrix."""
    browser.get((folder / "report.html").as_uri())
    names, dev = (row.split() for row in texts_in(browser, "#scores tr")[:2])
    scores = dict(zip(names[2:-2], dev[1:], strict=False))
    classes = [row.split() for row in texts_in(browser, "#classes tbody tr")]
    matrix = [row.split()[1:] for row in texts_in(browser, "#confusion tbody tr")]
    return scores, classes, np.array(matrix, int)


def test_a_classifiers_figures_follow_from_each_other(browser, trained, tmp_path, caplog):
    """The model gives classes that no row has."""
    folder, rows = shutil.copytree(trained, tmp_path / "run"), tmp_path / "dev.tsv"
    texts = [f"{n} the {colour} kettle" for n in range(150) for colour in ("red", "old", "shiny")]
    rows.write_text("body\tlabel\n" + "".join(f"{text}\told\n" for text in texts))
    (folder / "report.html").unlink()
    run("run_classifier", output_dir=folder, dev_file=rows, calibrate=True)
    scores, classes, matrix = figures_in(browser, folder)
    assert len(classes) == len(matrix) > 1
    assert float(scores["accuracy"]) == pytest.approx(matrix.trace() / matrix.sum(), abs=1e-3)
    mean_f1 = np.mean([float(row[3]) for row in classes])
    assert float(scores["macro_f1"]) == pytest.approx(mean_f1, abs=1e-3)
    assert float(scores["eval_loss"]) == pytest.approx(scores_in(folder)["eval_loss"], abs=1e-3)
    assert [name for name in scores if "*" in scores[name]] == ["calibration_error"]
    wrong = matrix.sum() - matrix.trace()
    assert texts_in(browser, "option")[0] == f"All (200 of {wrong})"
    assert len(texts_in(browser, "#mistakes tbody tr")) == 200
    assert caplog.messages[-1].startswith(f"Done.\n  Result: The model labels {matrix.trace()} of")


def test_a_taggers_matrix_adds_up_to_its_accuracy():
    task = Tagging(["O", "B-PER", "I-PER"])
    words = [Span(0, 3, "B-PER"), Span(4, 7, "I-PER"), Span(8, 11, "O")]
    rows, answers = [Example("Ada Lee ran", spans=words)], {"probability": [1.0]}
    with mock.patch.object(Tagging, "word_tags", return_value=[["B-PER", "B-PER", "O"]]):
        counts = scoring_of(task).review(rows, answers).confusion.counts
        assert (
            counts.trace() / counts.sum() == scoring_of(task).score(rows, answers)["accuracy"] < 1
        )


@given(st.integers(0, 3000), st.lists(st.integers(0, 2999), max_size=3))
def test_an_excerpt_is_short_and_has_the_places_that_matter(length, places):
    text = "".join(chr(0x4E00 + number) for number in range(length))
    places = [place for place in places if place < length]
    shown = page.excerpt(text, places)
    assert all(text[place : place + 100] in shown for place in places)
    assert len(set(shown) & set(text)) == len(shown.replace("…", "").replace(" ", "")) <= 1200


@pytest.mark.parametrize(
    ("score", "shown"), [(1.12e-11, "0.000"), (-1e-9, "0.000"), (0.5, "0.500")]
)
def test_a_score_is_rounded(score, shown):
    assert rounded(score) == shown


def test_no_line_can_cross_a_legend():
    axes = charts._axes("step")
    for name in ("accuracy", "macro_f1", "calibration_error", "valid_rejected"):
        axes.plot([0, 1], [0, 1], label=name)
    charts._as_url(axes)
    axes.figure.draw_without_rendering()
    legend = axes.figure.legends[0].get_window_extent()
    assert legend.y0 >= axes.get_window_extent().y1
    assert legend.x1 <= axes.figure.bbox.x1


def test_a_label_that_the_model_cannot_tell_keeps_its_threshold():
    random = np.random.default_rng(0)
    probabilities = random.uniform(0, 0.1, (1000, 2))
    marks = np.stack([random.random(1000) < 0.05, probabilities[:, 1] > 0.09], axis=1)
    marks[probabilities[:, 0].argsort()[-50:], 0] = False
    assert calibration.thresholds(marks, probabilities) == pytest.approx([0.5, 0.09], abs=1e-3)


def test_a_later_evaluation_gets_a_report_of_its_own(trained, colour_flags, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "run")
    before, other = (folder / "report.html").read_text(), tmp_path / "dev.tsv"
    other.write_text("body\tlabel\nthe red kettle\told\nthe old kettle\told\n")
    run("run_classifier", output_dir=folder, dev_file=other)
    run("run_classifier", output_dir=folder, **colour_flags | {"dev_file": other})
    assert (folder / "report.html").read_text() == before
    (page,) = (path.read_text() for path in folder.glob("report-dev-*.html"))
    assert "2 rows of …/dev.tsv" in page
    assert 'alt="Loss"' not in page


def test_the_headline_of_pre_training_counts_only_hidden_tokens(pretrained, tmp_path):
    flags = {"input_file": MICRO / "records.tfrecord", "do_eval": True, "max_eval_steps": 2}
    run("run_pretraining", init_checkpoint=pretrained, output_dir=tmp_path, **flags)
    page = (tmp_path / "report.html").read_text()
    assert f"fills {scores_in(tmp_path)['mask_token_accuracy']:.1%} of the gaps" in page
    assert "not found: a plateau at word frequencies." in page
    assert "Not checked: a held-out loss that rises" in page


def test_a_hierarchy_is_confused_by_its_first_level():
    task = Classification(["a/x", "a/y", "b/x"], "hierarchical", label_separator="/")
    rows = [Example("", label=label) for label in task.labels]
    confusion = review_of(task, rows, [[9, 0, 9, 0, 0]] * 3).confusion
    assert (confusion.rows, confusion.counts.tolist()) == (["a", "b"], [[2, 0], [1, 0]])


def test_several_labels_are_counted_apart_from_rows():
    task, rows = (
        Classification([*"abc"], "multi"),
        [Example("", label=label) for label in ("a,b", "c")],
    )
    review = review_of(task, rows, [[9, -9, 9], [-9, -9, 9]])
    assert review.summary.startswith("The model finds 2 of 3 labels (66.7%), and gives 1 wrong")
    assert [mistake.classes for mistake in review.mistakes] == [["b", "c"]]


@pytest.mark.parametrize(("found", "only"), [([7, 9], "about 8.000"), ([1e6, 3e6], "")])
def test_a_constant_number_is_noticed(found, only):
    task, rows = (
        Classification((), "regression"),
        [Example("", label=label) for label in ("1250000", "2999999")],
    )
    review = review_of(task, rows, [[value] for value in found])
    assert review.only_answer == only
    assert [mistake.expected for mistake in review.mistakes] == ["1250000", "2999999"]
    assert review.summary.endswith("from 1,250,000 to 2,999,999.")
