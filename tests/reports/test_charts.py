import pytest

from bert_tf.reports import charts
from bert_tf.reports.facts import Facts, Scored
from bert_tf.training.command_line import CommandLine
from bert_tf.training.history import History


@pytest.mark.parametrize(
    ("thresholds", "final", "drawn"),
    [(None, 0.0, []), ([0.1, 0.2], 0.185, [[[20, 0.185]]])],
)
def test_the_chart_reaches_the_score_of_the_table(thresholds, final, drawn, monkeypatch):
    monkeypatch.setattr(charts, "_as_url", lambda axes: axes)
    history = History(scores={step: {"eval_macro_f1": 0.0, "loss": 1.0} for step in (10, 20)})
    dev = Scored("Dev", "dev.csv", {"macro_f1": final})
    facts = Facts(CommandLine(), history, 20, dev, settings={"thresholds": thresholds})
    ((caption, axes),) = charts.charts(facts)
    assert [line.get_xydata().tolist() for line in axes.lines] == [[[10, 0], [20, 0]], *drawn]
    assert ("before the thresholds were tuned" in caption) == bool(thresholds)
