"""The report's charts, as SVG. They hold no text of the user's."""

import base64
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bert_tf.reports.facts import Facts

_MOST_POINTS = 1000
_TUNED_SCORES = "Dev scores: lines before the thresholds were tuned, stars after"


def charts(facts: Facts) -> Iterator[tuple[str, str]]:
    """A caption and a data URL for each."""
    losses, scores = facts.history.losses, facts.history.scores
    if facts.review and facts.review.points is not None:
        true, found = facts.review.points[:: 1 + len(facts.review.points) // _MOST_POINTS].T
        axes = _axes("true")
        axes.plot(true, found, ".", alpha=0.5, label="a row")
        axes.plot(*[[true.min(), true.max()]] * 2, "--", color="grey", label="no error")
        axes.set(ylabel="predicted", position=(0.24, 0.17, 0.7, 0.8))
        axes.locator_params("x", integer=False, nbins=4)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(lambda v, _: f"{v:,.0f}" if abs(v) >= 1e4 else f"{v:g}")
        yield "Predicted against true", _as_url(axes)
    if losses:
        axes = _axes("step")
        axes.plot(list(losses), list(losses.values()), label="train", linewidth=1)
        if scores:
            dev = [values.get("eval_loss", values["loss"]) for values in scores.values()]
            axes.plot(list(scores), dev, "o-", label="dev", markersize=4)
        _mark_step(axes, facts)
        yield "Loss", _as_url(axes)
    if names := [name for name in next(iter(scores.values()), ()) if not name.endswith("loss")]:
        axes = _axes("step")
        # Thresholds are tuned after training, so the history has only the scores without them.
        tuned = facts.dev.scores if facts.dev and facts.settings.get("thresholds") else {}
        for name in names:
            label = name.removeprefix("eval_")
            values = [values.get(name, np.nan) for values in scores.values()]
            (line,) = axes.plot(list(scores), values, "o-", label=label, markersize=4)
            if label in tuned:
                axes.plot([facts.step], [tuned[label]], "*", color=line.get_color(), markersize=12)
        _mark_step(axes, facts)
        yield _TUNED_SCORES if tuned else "Dev scores", _as_url(axes)
    if facts.sizes:
        axes = _axes("word pieces")
        top = max(int(np.percentile(sizes.lengths, 99.5)) for sizes in facts.sizes.values())
        edges = np.arange(0, top + top // 40 + 2, top // 40 + 1)
        for split, sizes in facts.sizes.items():
            counts = np.histogram(np.minimum(sizes.lengths, top), edges)[0]
            axes.stairs(counts / len(sizes.lengths), edges, label=split)
        if facts.max_input_length and facts.max_input_length <= top:
            axes.axvline(facts.max_input_length, color="grey", linestyle="--", label="cut")
        yield "Share of the texts by length", _as_url(axes)


def _mark_step(axes: Any, facts: Facts) -> None:
    if facts.step < max(facts.history.scores, default=0):
        axes.axvline(facts.step, color="grey", linestyle="--", label="step kept")


def _axes(label: str) -> Any:
    axes = Figure((4, 2.8)).add_axes((0.14, 0.17, 0.83, 0.8), xlabel=label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.locator_params("x", integer=True, nbins=6)
    return axes


def _as_url(axes: Any) -> str:
    axes.legend(frameon=False, fontsize="small")
    svg = io.BytesIO()
    axes.figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
