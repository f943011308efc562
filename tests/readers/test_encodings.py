"""Bytes to lines. The texts are model-written."""

import os
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bert_tf.errors import UserError
from bert_tf.readers import lines
from tests.support import ROOT

FAULTS = ROOT / "tests/data/faults"
ENGLISH = "The parcel never came to my door, and nobody answers the phone.\n"
RUSSIAN = "Посылка так и не пришла, верните мне деньги."
JAPANESE = "荷物がまだ届きません。返金してください。"
TEXTS = {
    "cp1252": "Die Größe ist für mich zu klein, ich möchte 20 € zurück.",
    "cp1250": "Przesyłka nie dotarła, proszę o zwrot pieniędzy.",
    "cp1251": RUSSIAN,
    "koi8-r": RUSSIAN,
    "iso8859-5": RUSSIAN,
    "cp866": RUSSIAN,
    "cp1253": "Το δέμα δεν έφτασε ποτέ στο σπίτι μου.",
    "cp1256": "لم يصل الطرد إلى المنزل حتى الآن",
    "cp874": "พัสดุของฉันยังมาไม่ถึงบ้านเลย",
    "gbk": "包裹一直没有送到，已经等了三个星期。",
    "big5": "包裹一直沒有送到，已經等了三個星期。",
    "cp932": JAPANESE,
    "euc_jp": JAPANESE,
    "iso2022_jp": JAPANESE,
    "cp949": "택배가 아직 안 왔어요. 환불해 주세요.",
    "utf-16": "上海的包裹不到",  # Two of these hold the byte of a line break.
    "utf-16-le": RUSSIAN,
    "utf-32": RUSSIAN,
}


def text_of(path, **options):
    return "".join(f"{line}\n" for _, line in lines.read_lines(str(path), **options))


@pytest.mark.parametrize("english_lines", [0, 500])
@pytest.mark.parametrize("encoding", TEXTS)
def test_an_encoding_is_found_under_any_number_of_ascii_lines(tmp_path, encoding, english_lines):
    text = "text\n" + ENGLISH * english_lines + f"{TEXTS[encoding]}\n" * 3
    (path := tmp_path / "a.txt").write_bytes(text.encode(encoding))
    assert text_of(path) == text


@pytest.mark.parametrize("encoding", ["big5", "cp1251", "shift_jis"])
def test_a_guess_shows_a_line_as_read(encoding, caplog):
    path = FAULTS / f"{encoding}.csv"
    assert text_of(path, encoding=encoding) == path.read_text(encoding)
    assert not caplog.text
    assert text_of(path) == path.read_text(encoding)
    assert caplog.text.count(f"{encoding}.csv:2: reading as") == 1


def test_one_latin_byte_in_an_english_file(tmp_path):
    text = ENGLISH * 60 + "Which town is the oldest sisterðcity of Oslo ?\n" + ENGLISH * 5000
    (path := tmp_path / "a.txt").write_bytes(text.encode("latin-1"))
    assert text_of(path) == text


# In ASCII, these look to chardet like UTF-7, HZ, a declared encoding, a sound file and no text.
LOOKALIKES = ["+AGEAYgBj- ", "~{<:Ky2;S{#,~}", '<meta charset="cp1251">', "ID3", "\x1b[0m\x01", ""]


@settings(max_examples=300)
@given(
    st.sampled_from(LOOKALIKES),
    st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"), max_size=12),
    st.integers(2, 40),
)
def test_utf8_is_never_misread_wherever_the_sample_ends(tmp_path_factory, start, rest, size):
    (path := tmp_path_factory.getbasetemp() / "utf8.txt").write_bytes(f"{start}{rest}é\n".encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "_SAMPLE_BYTES", size)
        assert text_of(path) == f"{start}{rest}é\n"


def test_a_pipe_that_pauses_inside_a_character(monkeypatch):
    reading, writing = os.pipe()
    os.write(writing, b"text\ncaf\xc3")
    with open(reading) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        found = lines.read_lines("-")
        assert next(found) == (1, "text")
        os.write(writing, b"\xa9\n")
        os.close(writing)
        assert list(found) == [(2, "café")]


@pytest.mark.parametrize("name", ["one_bad_byte.csv", "cut_character.csv"])
def test_a_stray_byte_does_not_garble_a_utf8_file(name):
    with pytest.raises(UserError, match=rf"{name}:202: this is not utf-8.*--encoding"):
        text_of(FAULTS / name)


def test_a_few_letters_do_not_show_an_encoding(tmp_path):
    text = "text,label\ntrès,007\nNA,1.0\n"
    (path := tmp_path / "a.csv").write_bytes(text.encode("cp1252"))
    with pytest.raises(UserError, match=r"too little text.*--encoding"):
        text_of(path)
    assert text_of(path, encoding="cp1252") == text
