import shutil

import numpy as np
import pytest
from selenium.webdriver.support.select import Select

from bert_tf import Example
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.table import scoring_of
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
    assert texts("#classes tr")[1] == "<b>红</b> 0.900 1.000 0.947 9"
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
        assert browser.title == "Run report · bert-tf"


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
