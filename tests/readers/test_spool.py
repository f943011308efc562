import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_tf.checkpoints.learned_rows import LearnedRows
from bert_tf.readers import spool
from bert_tf.readers.example import Example
from bert_tf.tasks.answering.task import Answering
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.encoding import encode
from bert_tf.training.held_out import hold_out

ROWS = st.builds(Example, st.text(), st.none() | st.text(), st.tuples(st.text()) | st.text())
EXAMPLES = [Example("Who?" * (n % 3), "the old kettle . " * n, "ab"[n % 2]) for n in range(11)]


@given(st.lists(ROWS, max_size=12))
def test_a_spool_is_its_list(examples):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spool, "PAGE", 3)
        found = spool.spooled(examples)
        assert isinstance(found, list) == (len(examples) < 3)
        assert list(zip(found, found, strict=True)) == [(e, e) for e in examples]
        assert [found[n] for n in range(-len(found), len(found))] == examples * 2
        assert found[2:7] == examples[2:7]


@pytest.mark.parametrize(
    "task", [Classification("ab", max_seq_length=16, truncation="sliding"), Answering(24, 8, 6)]
)
def test_pages_change_neither_the_windows_nor_the_held_out_rows(task, micro_tokenizer, monkeypatch):
    def prepared():
        examples = spool.spooled(EXAMPLES)
        windows = encode(task, micro_tokenizer, examples)
        lists = {name: [row.tolist() for row in value] for name, value in windows.items()}
        return lists, list(map(list, hold_out(examples, 0.4, Classification(()), LearnedRows())))

    whole = prepared()
    assert len(whole[0]["example"]) > len(EXAMPLES)
    monkeypatch.setattr(spool, "PAGE", 4)
    assert prepared() == whole
