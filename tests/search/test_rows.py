import hypothesis
import numpy as np
from hypothesis import strategies as st

from bert_tf.search.rows import Rows

TABLES = st.dictionaries(st.integers(0, 9), st.tuples(st.text(), st.text()), max_size=6)


def columns(table, names):
    return {name: [cells[n] for cells in table.values()] for n, name in enumerate(names)}


@hypothesis.given(TABLES, TABLES, st.lists(st.integers(0, 9)))
def test_rows_change_as_a_dict_does(old, added, removed):
    old = dict(sorted(old.items()))
    rows = Rows.of(np.array(list(old)), columns(old, ["text"]))
    rows = rows.with_rows(np.array(list(added), int), columns(added, ["text", "new"]))
    rows = rows.without(np.array(removed, int))
    expected = {number: (text, "") for number, (text, _) in old.items()} | added
    expected = {number: expected[number] for number in sorted(expected.keys() - set(removed))}
    assert rows.numbers.tolist() == list(expected)
    assert {name: rows.column(name) for name in rows.names} == columns(expected, ["text", "new"])
    for number, (text, new) in expected.items():
        assert rows.row(number) == {"row": number, "text": text, "new": new}
