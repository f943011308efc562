"""The report's charts, as SVG. They hold no text of the user's."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bert_tf.reports.facts import Facts, PretrainingFacts

_MOST_POINTS = 1000
_TUNED_SCORES = "Dev scores: lines before the thresholds were tuned, stars after"


def charts(facts: Facts) -> Iterator[tuple[str, str]]:
    """A caption and a data URL for each."""
    if facts.review and facts.review.points is not None:
        yield "Predicted against true", _predictions(facts.review.points)
    if facts.history.losses:
        yield "Loss", _losses(facts)
    if facts.pretraining and len(facts.pretraining.held_out_losses) > 1:
        yield "Held-out loss at [MASK]", _mask_losses(facts.pretraining)
    first_scores = next(iter(facts.history.scores.values()), ())
    names = [name for name in first_scores if not name.endswith("loss")]
    if names:
        # Thresholds are tuned after training, so the history has only the scores without them.
        tuned = facts.dev.scores if facts.dev and facts.settings.get("thresholds") else {}
        yield _TUNED_SCORES if tuned else "Dev scores", _dev_scores(facts, names, tuned)
    if facts.sizes:
        yield "Share of the texts by length", _lengths(facts)


def _predictions(points: np.ndarray) -> str:
    stride = 1 + len(points) // _MOST_POINTS
    true, found = points[::stride].T
    diagonal = [true.min(), true.max()]
    axes = _axes("true")
    axes.plot(true, found, ".", alpha=0.5, label="a row")
    axes.plot(diagonal, diagonal, "--", color="grey", label="no error")
    axes.set(ylabel="predicted")
    axes.locator_params("x", integer=False, nbins=4)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(_tick_label)
    return _as_url(axes)


def _tick_label(value: float, _position: int) -> str:
    return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:g}"


def _losses(facts: Facts) -> str:
    losses = facts.history.losses
    scores = facts.history.scores
    axes = _axes("step")
    axes.plot(list(losses), list(losses.values()), label="train", linewidth=1)
    if scores:
        dev = [values.get("eval_loss", values["loss"]) for values in scores.values()]
        axes.plot(list(scores), dev, "o-", label="dev", markersize=4)
    _mark_step(axes, facts)
    return _as_url(axes)


def _mask_losses(run: PretrainingFacts) -> str:
    losses = run.held_out_losses
    axes = _axes("step")
    axes.plot(list(losses), list(losses.values()), "o-", label="the model", markersize=4)
    unigram = run.scores.get("unigram_loss")
    if unigram:
        axes.axhline(unigram, color="grey", linestyle="--", label="word frequencies")
    return _as_url(axes)


def _dev_scores(facts: Facts, names: Sequence[str], tuned: Mapping[str, float]) -> str:
    scores = facts.history.scores
    axes = _axes("step")
    for name in names:
        label = name.removeprefix("eval_")
        curve = [values.get(name, np.nan) for values in scores.values()]
        (line,) = axes.plot(list(scores), curve, "o-", label=label, markersize=4)
        if label in tuned:
            axes.plot([facts.step], [tuned[label]], "*", color=line.get_color(), markersize=12)
    _mark_step(axes, facts)
    return _as_url(axes)


def _lengths(facts: Facts) -> str:
    """A histogram of about 40 bins. The few longest texts are counted in the last."""
    top = max(int(np.percentile(sizes.lengths, 99.5)) for sizes in facts.sizes.values())
    bin_width = top // 40 + 1
    edges = np.arange(0, top + bin_width + 1, bin_width)
    axes = _axes("tokens")
    for split, sizes in facts.sizes.items():
        counts = np.histogram(np.minimum(sizes.lengths, top), edges)[0]
        axes.stairs(counts / len(sizes.lengths), edges, label=split)
    if facts.max_input_length and facts.max_input_length <= top:
        axes.axvline(facts.max_input_length, color="grey", linestyle="--", label="cut")
    return _as_url(axes)


def _mark_step(axes: Any, facts: Facts) -> None:
    if facts.step < max(facts.history.scores, default=0):
        axes.axvline(facts.step, color="grey", linestyle="--", label="step kept")


def _axes(label: str) -> Any:
    axes = Figure((4, 3.1), layout="constrained").add_subplot(xlabel=label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.locator_params("x", integer=True, nbins=6)
    return axes


def _as_url(axes: Any) -> str:
    axes.figure.legend(loc="outside upper left", ncols=3, frameon=False, fontsize="small")
    svg = io.BytesIO()
    axes.figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
