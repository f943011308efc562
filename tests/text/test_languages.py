"""The texts are model-written."""

import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bert_tf.errors import UserError
from bert_tf.text.languages import language_of, require_readable
from tests.support import ROOT, SHARED, needs_shared


def texts_in(name):
    with open(ROOT / name, encoding="utf-8") as file:
        return [row["text"] for row in csv.DictReader(file)]


ENGLISH = texts_in("examples/train.csv")
GERMAN = [
    "Das Paket ist nie angekommen, und die Rechnung ist falsch.",
    "Ich habe mein Passwort vergessen und kann mich nicht anmelden.",
    "Bitte erstatten Sie mir den doppelt abgebuchten Betrag.",
    "Die Lieferung war beschädigt, ich möchte mein Geld zurück.",
]
CHINESE = ["iPhone 很好用，但是电池不行。", "包裹一直没有送到。", "房間很乾淨。", "好评"]


@pytest.mark.parametrize(
    ("texts", "language"),
    [
        (ENGLISH, "en"),
        ([*ENGLISH, "Спасибо!", "12345"], "en"),
        (["red", "old"], "en"),
        (texts_in("tests/data/faults/english_then_russian.csv"), ""),
        (texts_in("tests/data/faults/thai_faq.csv"), ""),
        (ENGLISH[:20] + GERMAN, ""),
        (ENGLISH[:4] + CHINESE, ""),
        ([*CHINESE, "OK"], "zh"),
        ([*CHINESE, "荷物が届きません。"], ""),
    ],
)
@settings(max_examples=3)
@given(data=st.data())
def test_the_language_of_texts_in_any_order(texts, language, data):
    assert language_of(data.draw(st.permutations(texts))) == language


def test_a_second_language_is_found_between_the_rows_of_a_large_file():
    texts = [f"{text} {n}" for n in range(2000) for text in (ENGLISH[0], "Где моя посылка?")]
    assert language_of(texts) == ""


@needs_shared
@pytest.mark.parametrize(
    ("name", "language"),
    [
        ("sms-spam/SMSSpamCollection", "en"),
        ("goemotions/dev.tsv", "en"),
        ("chnsenticorp/dev.tsv", "zh"),
    ],
)
def test_public_files(name, language):
    lines = (SHARED / "data" / name).read_text().splitlines()
    assert language_of(max(line.split("\t"), key=len) for line in lines) == language


def test_texts_whose_letters_are_mostly_unknown_are_refused(micro_tokenizer):
    require_readable(micro_tokenizer, ["the red kettle ขอ", "😀", ""], "a.csv", 0.5)
    with pytest.raises(
        UserError, match=r"cannot read 70% of the letters of a.csv.*--init_checkpoint"
    ):
        require_readable(micro_tokenizer, ["red 100?", "ขอขอขอข"], "a.csv", 0.5)
