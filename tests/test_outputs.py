"""bert-tf replaces or deletes only what it wrote, and never an input."""

import os
import stat
import tempfile
import threading
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bert_tf import UserError, storage
from bert_tf.outputs import Folder, Inputs, discard

NAMES = st.sampled_from(["a.txt", "b c%.tsv", "eval/d"])
ACTS = st.sampled_from(["write", "remove", "clear", "user saves", "user deletes"])


@settings(max_examples=60)
@given(st.lists(st.tuples(ACTS, NAMES), max_size=12))
def test_whatever_happens_the_users_files_stay_and_ours_can_be_written(acts):
    with tempfile.TemporaryDirectory() as scratch:
        theirs, ours = {}, {}
        for number, (act, name) in enumerate(acts):
            folder, path, text = Folder(scratch), Path(scratch, name), f"{number:03}"
            if act == "write" and name in theirs:
                with pytest.raises(UserError, match="an output would replace it"):
                    folder.write_text(name, text)
            elif act == "write":
                folder.write_text(name, text)
                ours[name] = text
            elif act == "clear":
                folder.clear()
                ours = {}
            elif act == "remove":
                folder.remove(name)
                ours.pop(name, None)
            elif act == "user saves":
                path.parent.mkdir(exist_ok=True)
                path.write_text(text)
                theirs[name] = text
                ours.pop(name, None)
            else:
                path.unlink(missing_ok=True)
                theirs.pop(name, None)
                ours.pop(name, None)
            files = (p for p in Path(scratch).rglob("*") if p.is_file())
            found = {str(p.relative_to(scratch)): p.read_text() for p in files}
            assert {n: v for n, v in found.items() if n[0] != "."} == theirs | ours


@pytest.mark.parametrize("way", ["name", "link", "hard link", "folder"])
def test_our_own_file_stays_while_it_is_an_input(tmp_path, way):
    Folder(str(tmp_path / "run")).write_text("answers.tsv", "ours")
    path, named = tmp_path / "run/answers.tsv", tmp_path / "other.tsv"
    if way.endswith("link"):
        (os.symlink if way == "link" else os.link)(path, named)
    named = {"name": path, "folder": path.parent}.get(way, named)
    folder = Folder(str(tmp_path / "run"), Inputs([str(named)]))
    folder.clear()
    with pytest.raises(UserError, match="is an input"):
        folder.write_text("answers.tsv", "new")
    assert path.read_text() == "ours"


def test_a_kill_between_the_receipt_and_the_rename_leaves_the_old_file_ours(tmp_path):
    folder = Folder(str(tmp_path))
    folder.write_text("a", "old")
    (tmp_path / "draft").write_text("new")
    folder.accept("a", str(tmp_path / "draft"))
    assert Folder(str(tmp_path)).owns("a")


def test_a_nested_folder_loses_only_what_is_ours(tmp_path):
    outer = Folder(str(tmp_path))
    for name in ("one", "two"):
        Folder(outer.claim_nested(name)).write_text("ours", "")
    (tmp_path / "two/notes").write_text("mine")
    outer.clear()
    assert [str(p.relative_to(tmp_path)) for p in tmp_path.glob("[!.]*/*")] == ["two/notes"]
    assert not (tmp_path / "one").exists()


def test_receipts_never_lead_out_of_their_folder(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "home").mkdir()
    (tmp_path / "home/notes").write_text("mine")
    (tmp_path / "run/eval").symlink_to(tmp_path / "home")
    folder = Folder(str(tmp_path / "run"))
    for name in ("../home", "eval/notes", str(tmp_path / "home")):
        folder.own_growing(name)
    folder.clear()
    assert (tmp_path / "home/notes").read_text() == "mine"
    with pytest.raises(ValueError, match="not scratch"):
        discard(str(tmp_path / "home"))


def test_a_link_stays_a_link_and_a_private_file_private(tmp_path):
    (target := tmp_path / "target").write_text("old")
    target.chmod(0o600)
    (link := tmp_path / "link").symlink_to(target)
    with storage.writing(str(link)) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == 0o600
        file.write(b"new")
    assert (link.is_symlink(), target.read_text()) == (True, "new")
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_a_linked_empty_folder_is_filled_and_keeps_its_mode(tmp_path):
    (tmp_path / "target").mkdir(0o700)
    (link := tmp_path / "link").symlink_to(tmp_path / "target")
    with storage.draft_folder(str(link)) as draft:
        storage.write_text(f"{draft}/model", "")
    assert (link.is_symlink(), os.listdir(tmp_path / "target")) == (True, ["model"])
    assert stat.S_IMODE(link.stat().st_mode) == 0o700


def test_a_pipe_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    read = []
    reader = threading.Thread(target=lambda: read.append(pipe.read_text()), daemon=True)
    reader.start()
    storage.write_text(str(pipe), "answers")
    reader.join(10)
    assert (read, pipe.is_fifo()) == (["answers"], True)


def test_a_descriptor_is_appended_to(tmp_path):
    (log := tmp_path / "log").write_text("old ")
    with open(log, "a") as file:
        storage.write_text(f"/dev/fd/{file.fileno()}", "new")
    assert log.read_text() == "old new"
