import errno
import os

import pytest
import tensorflow as tf

from bert_tf import UserError, storage


def test_paths_with_brackets_or_a_comma_are_taken_as_they_are(tmp_path):
    (folder := tmp_path / "corpus [1]").mkdir()
    paths = [folder / name for name in ("a [2].txt", "b, c.txt")]
    for path in paths:
        path.touch()
        assert storage.matching(str(path)) == [str(path)]
    assert storage.matching(f"{folder}/*.txt") == list(map(str, paths))
    assert storage.matching(f"{paths[0]},{folder}/b*") == list(map(str, paths))


def test_a_killed_writers_draft_is_cleared_and_a_live_ones_is_not(tmp_path):
    (tmp_path / ".bert_tf-draft-0badf00d-1/variables").mkdir(parents=True)
    with storage.draft_folder(f"{tmp_path}/1") as first:
        storage.write_text(f"{first}/model", "one")
        with storage.draft_folder(f"{tmp_path}/2/") as second:
            storage.write_text(f"{second}/model", "two")
    assert sorted(os.listdir(tmp_path)) == ["1", "2"]
    assert [(tmp_path / n / "model").read_text() for n in "12"] == ["one", "two"]


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (OSError(errno.EROFS, os.strerror(errno.EROFS)), "Read-only.*folder that you may write"),
        (tf.errors.UnknownError(None, None, "op\nx; No space left on device"), "space.*Make room"),
    ],
)
def test_a_fault_of_the_disk_is_one_line_and_the_old_file_stays(tmp_path, error, message):
    (path := tmp_path / "file").write_text("old")
    with (
        pytest.raises(UserError, match=f"^Could not write {path}: .*{message}.*$"),
        storage.writing(str(path)),
    ):
        raise error
    assert (os.listdir(tmp_path), path.read_text()) == (["file"], "old")
