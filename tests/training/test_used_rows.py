from unittest import mock

import pytest

from bert_tf.backends import native
from bert_tf.model.names import WORD_EMBEDDINGS
from bert_tf.training import used_rows
from tests.support import assert_same_tensors, run, tensors_in, without_key_biases


@pytest.fixture
def train(colour_flags, tmp_path, monkeypatch):
    """Gives the checkpoint, and whether rows were picked out."""

    def trained(most, **flags):
        monkeypatch.setattr(used_rows, "_LARGEST_SHARE", most)
        usual = {"num_train_epochs": 1, "dev_file": None, "output_dir": tmp_path / f"{most}"}
        with mock.patch.object(native, "assign_rows", wraps=native.assign_rows) as assign_rows:
            run("run_classifier", **colour_flags | usual | flags)
        return without_key_biases(tensors_in(tmp_path / f"{most}")), assign_rows.called

    return trained


def test_updating_only_the_used_rows_gives_the_same_checkpoint(train, pretrained):
    flags = {"weight_decay": 1, "layer_lr_decay": 0.9}
    (some, picked), (every, also_picked) = train(1, **flags), train(0, **flags)
    assert picked
    assert not also_picked
    assert_same_tensors(some, every, 1e-6)
    unused = ~some[f"{WORD_EMBEDDINGS}/adam_m"].any(axis=1)
    shrunk = some[WORD_EMBEDDINGS][unused] / tensors_in(pretrained)[WORD_EMBEDDINGS][unused]
    assert 0.9 < shrunk.min() <= shrunk.max() < 0.999


@pytest.mark.slow
def test_one_mirrored_replica_picks_out_rows_too(train):
    assert train(1, distribution_strategy="mirrored")[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags", [{"optimizer": "lamb"}, {"prompt": "{text} [MASK]", "label_words": "old,shiny,red"}]
)
def test_all_rows_are_updated_where_all_count(train, flags):
    assert not train(1, **flags)[1]
