"""Says what went wrong in pre-training. A check answers as those of `diagnosis.py` do."""

from typing import Any

from bert_tf.reports.diagnosis import Diagnosis, Finding, Result
from bert_tf.reports.facts import Facts, PretrainingFacts

# Differences of the loss at [MASK].
_LEARNED = 0.5  # So far below that of word frequencies, a model is reading the context.
_ROSE = 0.05
_FORGOT = 1.0  # The right word is then about a third as likely as it was.


def diagnose(facts: Facts, run: PretrainingFacts) -> Diagnosis:
    results = {
        "a plateau at word frequencies": _plateau(run),
        "a held-out loss that rises (overfitting)": _overfitting(facts, run),
        "forgetting of general text": _forgetting(run),
    }
    return Diagnosis(
        [result for result in results.values() if isinstance(result, Finding)],
        [subject for subject, result in results.items() if result is True],
        [subject for subject, result in results.items() if result is None],
    )


def _plateau(run: PretrainingFacts) -> Result:
    scores = run.scores
    if "unigram_loss" not in scores:
        return None
    loss, unigram = scores["mask_token_loss"], scores["unigram_loss"]
    if loss < unigram - _LEARNED:
        return True
    evidence = f"Its loss at [MASK] is {loss:.2f}, and word frequencies alone give {unigram:.2f}."
    remedy = "Train for longer; or in the same time, train a smaller model."
    changes = {}
    if not run.has_recipe:
        remedy = "Start again with the auto recipe, which is made to leave this plateau early."
        changes = {"recipe": "auto"}
    return Finding("The model knows little more than word frequencies", evidence, remedy, changes)


def _overfitting(facts: Facts, run: PretrainingFacts) -> Result:
    curve = run.held_out_losses
    if len(curve) < 2 or facts.step not in curve:
        return None
    best = min(curve, key=curve.__getitem__)
    if curve[facts.step] <= curve[best] + _ROSE:
        return True
    evidence = (
        f"The held-out loss at [MASK] was {curve[best]:.2f} at step {best:,}, and rose to "
        f"{curve[facts.step]:.2f} by step {facts.step:,}, after {run.passes:.1f} passes over the "
        "records."
    )
    if not best:
        remedy = "Keep the model that you started from, or lower the learning rate."
        return Finding("Training made the model worse", evidence, remedy, _gentler(run))
    remedy = f"Add documents. With these alone, stop after about {best:,} steps."
    return Finding("Overfitting", evidence, remedy, {"num_train_steps": best, "time_budget": None})


def _forgetting(run: PretrainingFacts) -> Result:
    scores = run.scores
    if "before_general_text_loss" not in scores:
        return False if run.is_new else None  # A new model had nothing to forget.
    before, after = scores["before_general_text_loss"], scores["general_text_loss"]
    if after <= before + _FORGOT:
        return True
    evidence = f"On everyday prose, the loss at [MASK] rose from {before:.2f} to {after:.2f}."
    remedy = (
        "That does no harm if the model will read only texts like yours. Otherwise add general "
        "documents to the corpus, or lower the learning rate."
    )
    return Finding("The model is forgetting general text", evidence, remedy, _gentler(run))


def _gentler(run: PretrainingFacts) -> dict[str, Any]:
    return {"learning_rate": float(f"{run.learning_rate / 4:.1g}")}
