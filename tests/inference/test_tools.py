"""Features, search, fill-mask and attention."""

import json
import re
import shutil

import numpy as np
import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

import bert_tf
from bert_tf import UserError
from tests.browsing import on_a_phone, texts_in
from tests.support import MICRO, assert_same_tensors, needs_shared, release_folder, run, tensors_in

TEXTS = ["Ada lifted the red kettle.", "我在北京。", "=the old ladder"]


def last_layer(model, text):
    ids = np.array([[3, *bert_tf.load_tokenizer(model).encode(text), 4]])
    return bert_tf.load_encoder(model)({"input_ids": ids}, all_layers=True)


def test_features_equal_the_originals(pretrained, tmp_path):
    flags = {"input_file": MICRO / "features_input.txt", "layers": "-1,-2", "max_seq_length": 32}
    run(
        "extract_features",
        init_checkpoint=pretrained,
        output_file=tmp_path / "a.jsonl",
        batch_size=1,
        **flags,
    )
    values = [], []

    def parsed(path, numbers):
        return [
            json.loads(line, parse_float=lambda v: numbers.append(float(v))) for line in path.open()
        ]

    assert parsed(tmp_path / "a.jsonl", values[0]) == parsed(MICRO / "features.jsonl", values[1])
    np.testing.assert_allclose(*values, atol=1e-5, rtol=0)


@pytest.fixture
def sentence_model(pretrained, tmp_path):
    """The micro model, as sentence-transformers would keep it."""
    run(
        "export",
        model_dir=pretrained,
        export_dir=(folder := tmp_path / "model"),
        format="huggingface",
    )
    modules = [
        {"type": f"sentence_transformers.models.{n}"}
        for n in ("Transformer", "Pooling", "Normalize")
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(
        '{"pooling_mode_max_tokens": true, "pooling_mode_cls_token": false}'
    )
    return folder


def test_pooled_vectors_follow_a_sentence_models_own_pooling(sentence_model, pretrained, tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(TEXTS))
    run(
        "extract_features",
        init_checkpoint=sentence_model,
        input_file=tmp_path / "a.txt",
        output_file=tmp_path / "a.npy",
        max_seq_length=32,
    )
    largest = last_layer(pretrained, TEXTS[1])["sequence_output"][0].numpy().max(axis=0)
    assert np.load(tmp_path / "a.npy").shape == (3, 32)
    np.testing.assert_allclose(
        np.load(tmp_path / "a.npy")[1], largest / np.linalg.norm(largest), atol=1e-5
    )


def test_an_index_remembers_its_model_and_notices_another(
    sentence_model, tmp_path, capsys, caplog, monkeypatch
):
    (tmp_path / "a.txt").write_text("\n".join(TEXTS))
    monkeypatch.chdir(tmp_path)
    run("search", init_checkpoint="model", input_file="a.txt", index_dir="index")
    monkeypatch.chdir("index")
    run("search", index_dir=".", query="= The OLD ladder", top_k=2)
    header, best, _ = (line.split("\t") for line in capsys.readouterr().out.splitlines())
    assert (header[0], float(best[0]), best[1:3]) == (
        "score",
        pytest.approx(1),
        ["2", "'=the old ladder"],
    )
    assert "not trained to compare" not in caplog.text
    with pytest.raises(UserError, match="is not empty"):
        run("search", init_checkpoint=sentence_model, input_file=tmp_path / "a.txt", index_dir=".")

    other = shutil.copytree(MICRO / "twelve_steps", tmp_path / "other")
    for name in ("vocab.txt", "bert_config.json"):
        shutil.copy(MICRO / name, other)
    with pytest.raises(UserError, match="made with other weights"):
        bert_tf.Index.open(".", str(other))
    assert "raw [CLS] vectors" in caplog.text


def test_pairs_get_their_cosine_and_a_correlation(pretrained, tmp_path, capsys, caplog):
    (tmp_path / "a.csv").write_text(f"text1,text2,score\nred,RED,5\n{TEXTS[0]},{TEXTS[1]},0\n")
    run("search", init_checkpoint=pretrained, pairs_file=tmp_path / "a.csv")
    cosines = [float(line.split("\t")[0]) for line in capsys.readouterr().out.splitlines()[1:]]
    assert cosines == pytest.approx([1, np.dot(*bert_tf.embed(TEXTS[:2], pretrained))], abs=1e-5)
    assert "spearman = 1.0000" in caplog.text


def test_fill_mask_prints_each_masks_candidates(pretrained, trained, capsys):
    text = "Ada lift[MASK] the red kettle at [MASK] market."
    run("fill_mask", init_checkpoint=pretrained, text=text, text_pair="Boris said.", top_k=2)
    *rows, follows = (line.split() for line in capsys.readouterr().out.splitlines()[2:])
    assert [row[0] for row in rows] == ["1", "1", "2", "2"]
    assert [row[1] for row in rows[::2]] == ["##ed", "the"]
    assert follows[0] == "next_sentence"
    with pytest.raises(UserError, match="no masked-word head"):
        bert_tf.fill_mask(trained, text)
    with pytest.raises(UserError, match="Shorten it to 64"):
        bert_tf.fill_mask(pretrained, text * 9)


@needs_shared
@pytest.mark.slow
def test_the_chinese_release_likes_to_eat_apples():
    found = bert_tf.fill_mask(
        release_folder("chinese_L-12_H-768_A-12"), "我喜欢[MASK]苹果。", "它又甜又脆。"
    )
    assert found["masks"][0][0]["piece"] == "吃"
    assert found["next_sentence"] > 0.9


def test_the_attention_page_shows_the_characters_of_an_unknown_token(pretrained, tmp_path):
    bert_tf.show_attention(pretrained, "龘 [MASK] the ☃", "Ada 鱻", output_file=tmp_path / "a.html")
    shown = re.findall(r"<bdi>(.*?)</bdi>", (tmp_path / "a.html").read_text("utf-8"))
    unknown = [f"{character} (unknown)" for character in "龘☃鱻"]
    assert shown == [
        "[CLS]",
        unknown[0],
        "[MASK]",
        "the",
        unknown[1],
        "[SEP]",
        "ada",
        unknown[2],
        "[SEP]",
    ]


def test_the_attention_page_in_a_browser(browser, pretrained, tmp_path):
    text, page = TEXTS[0] + " the old ladder" * 6, tmp_path / "a.html"
    run("show_attention", init_checkpoint=pretrained, text=text, output_file=page)
    browser.get(page.as_uri())
    attentions = np.concatenate(last_layer(pretrained, text)["attentions"])

    def check(layer, head, token):
        weights = attentions[layer].mean(axis=0) if head == "mean" else attentions[layer, int(head)]
        for selector, expected in (
            ("#matrix td", weights.ravel()),
            ("#words small", weights[token]),
        ):
            shown = [int(cell.strip("%") or 0) for cell in texts_in(browser, selector)]
            np.testing.assert_allclose(shown, 100 * expected, atol=0.7)  # Rounded twice.
        assert texts_in(browser, "option:checked") == [str(layer), head]
        (word,) = texts_in(browser, "#words :checked + bdi")
        assert [word] == texts_in(browser, ".chosen .label") == [texts_in(browser, "bdi")[token]]

    assert texts_in(browser, "#matrix tbody tr:nth-child(2) th") == ["1", "0", "16", "ada"]
    check(0, "0", 1)
    browser.find_element("css selector", "#words :checked").send_keys(Keys.ARROW_RIGHT * 2)
    browser.find_element("css selector", "[aria-label='Layer 1, head 1']").click()
    check(1, "1", 3)
    Select(browser.find_element("id", "head")).select_by_visible_text("mean")
    browser.refresh()
    check(1, "mean", 3)
    browser.get("about:blank")
    browser.back()
    check(1, "mean", 3)

    drawn = "return [...all('canvas')[1].getContext('2d').getImageData(0, 0, size, size).data]"
    opacity = np.array(browser.execute_script(drawn))[3::4] / 255
    np.testing.assert_allclose(opacity**2, attentions[0, 1].ravel(), atol=0.01)
    with on_a_phone(browser):
        in_view = """const box = all(".scrolls")[1];
        box.scrollTo(999, 999);
        const [own, row, column] = [box, all("#matrix .label").at(-1), all(".piece").at(-1)]
            .map(element => element.getBoundingClientRect());
        return [box.scrollLeft * box.scrollTop > 0, row.left - own.left, column.top - own.top]"""
        assert browser.execute_script(in_view) == [
            True,
            pytest.approx(0, abs=1),
            pytest.approx(0, abs=1),
        ]


@pytest.mark.parametrize("format", ["release", "huggingface"])
def test_a_plain_folder_has_the_weights_and_labels_and_no_slots(trained, tmp_path, format):
    run("export", model_dir=trained, export_dir=tmp_path / "plain", format=format)
    predictor = bert_tf.load(tmp_path / "plain")
    expected = {
        n: v for n, v in tensors_in(trained).items() if "adam" not in n and n != "global_step"
    }
    assert_same_tensors(
        {n: w.numpy() for n, w in predictor.model.named_weights().items()}, expected
    )
    assert predictor.task.labels == ("old", "shiny", "红")
    assert predictor.model.encoder.config == bert_tf.load_encoder(trained).config
    if format == "release":
        assert_same_tensors(tensors_in(tmp_path / "plain/bert_model.ckpt"), expected)
    with pytest.raises(UserError, match="is not empty"):
        run("export", model_dir=trained, export_dir=tmp_path / "plain", format=format)
