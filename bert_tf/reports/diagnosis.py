"""Says in plain words what went wrong in a run, and which flags to change.

A check gives a finding; or True, if it found nothing; or False, if what it found is too slight to
act on; or None, if it could not look.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_tf.checkpoints import default_models
from bert_tf.reports.facts import Facts
from bert_tf.tasks.encoding import HIGH_UNK_RATE
from bert_tf.tasks.review import rounded, share
from bert_tf.tuning import auto

_MOST_FINDINGS = 3
_SHARED = 0.02  # This share of dev may also be in train: a few common texts repeat in any data.
_CUT = 0.1  # This share of the texts may be cut.
_FITS = 0.85  # From this score on, the training rows count as learned.
_GAP = 0.2  # If that score is further ahead of dev's than this, more training is no remedy.
_RATIO = 5  # A class is rare if the largest has this many times its rows.
_BALANCING = {"class_weights", "resample"}
_MULTILINGUAL = default_models.FOR_WORDS[""].on_cpu
_OF_THE_MODEL = (  # Flags that suit only the model that they were chosen for.
    *("init_checkpoint", "bert_config_file", "vocab_file", "do_lower_case", "strip_accents"),
    *("override_casing", "learning_rate", "num_train_epochs", "eval_steps", "freeze_layers"),
    *("method", "head_penalty", "label_names_as_rows", "self_training"),
)
_NEW_ROWS = "Give new rows in --dev_file: the starting model has learned these, or may have."


class Finding(NamedTuple):
    title: str
    evidence: str
    remedy: str
    changes: Mapping[str, Any] = {}  # New values for the command's flags. None takes a flag away.


class Diagnosis(NamedTuple):
    findings: Sequence[Finding]  # The gravest first.
    passed: Sequence[str]  # What was looked for, and not found.
    unchecked: Sequence[str]


Result = Finding | bool | None
Check = Callable[[Facts], Result]


def diagnose(facts: Facts) -> Diagnosis:
    if not facts.config:  # The checks are for fine-tuning.
        return Diagnosis([], [], [])
    label_type = facts.settings.get("label_type")
    results = {
        subject: check(facts)
        for subject, check in _CHECKS.items()
        if check not in _ONLY_FOR or label_type in _ONLY_FOR[check]
    }
    findings = []
    explained: set[Check] = set()
    for subject, result in results.items():
        check = _CHECKS[subject]
        if isinstance(result, Finding) and check not in explained:
            findings.append(result)
            explained.update(_EXPLAINS.get(check, ()))
    if facts.training and not facts.review:
        findings.append(_nothing_held_out(facts))
    passed = [s for s, result in results.items() if result is True and _CHECKS[s] not in explained]
    unchecked = [subject for subject, result in results.items() if result is None]
    return Diagnosis(findings[:_MOST_FINDINGS], passed, unchecked)


def _nothing_held_out(facts: Facts) -> Finding:
    title = "Nothing was evaluated"
    evidence = f"All {facts.counts['train']:,} {facts.unit} went into training."
    if facts.training and not facts.training.can_hold_out:
        return Finding(title, evidence, _NEW_ROWS)
    return Finding(
        title,
        evidence,
        "Hold some out, to see how good the model is.",
        {"dev_fraction": 0.1 if facts.counts["train"] >= 10 else 0.5},
    )


def _shared_rows(facts: Facts) -> Result:
    count = facts.learned_dev_rows
    if count is None:
        return None
    total = facts.counts["dev"]
    if count <= _SHARED * total:
        return facts.knows_learned_rows or None
    title = "Dev rows are also in train"
    evidence = (
        f"In dev, {share(count, total, facts.unit)} have the same text as a training row, which "
        "flatters the scores."
    )
    if facts.training and not facts.training.can_hold_out:
        return Finding(title, evidence, _NEW_ROWS)
    changes: dict[str, Any] = {"dev_file": None, "predict_file": None, "dev_fraction": 0.1}
    flags = facts.command.flags
    if "predict_file" in flags:
        changes["do_predict"] = None
    if not facts.training:
        changes = {}
    elif "data_dir" in flags:  # Its dev file cannot be left out.
        changes = {} if flags.keys() & {"teacher", "folds"} else {"folds": 5}
    return Finding(
        title,
        evidence,
        "Score on rows that are held out of the training file, where equal texts stay together.",
        changes,
    )


def _unknown_tokens(facts: Facts) -> Result:
    split = max(facts.sizes, key=lambda name: facts.sizes[name].unknown_rate)
    unknown = facts.sizes[split].unknown_rate
    if unknown <= HIGH_UNK_RATE:
        return True
    remedy = "Check that the texts under Mistakes are legible, and give --encoding if they are not."
    changes = {}
    if _MULTILINGUAL not in facts.command.flags.get("init_checkpoint", ""):
        remedy += " If they are, start from a model that knows their language."
        changes = _other_model(facts, _MULTILINGUAL)
    evidence = f"{unknown:.0%} of the tokens in {split} are [UNK], which the model cannot read."
    return Finding("Many unknown tokens", evidence, remedy, changes)


def _one_answer(facts: Facts) -> Result:
    review = facts.review
    if not review or review.only_answer is None:
        return None
    if not review.only_answer:
        return True
    evidence = f"For all the scored {facts.unit}, the model gave {review.only_answer}."
    return Finding("The model always gives one answer", evidence, *_to_learn(facts))


def _underfitting(facts: Facts) -> Result:
    sample = facts.training.sample if facts.training else None
    held_out = facts.dev or facts.folds
    if not (sample and held_out):
        return None
    # The sample may lack some labels, which would lower its macro F1.
    metric = "micro_f1" if "micro_f1" in sample.scores else facts.metric
    own = sample.scores[metric]
    dev = held_out.scores[metric]
    has_peaked = facts.step < 0.7 * max(facts.history.scores, default=0)
    if own >= _FITS or own - dev > _GAP or has_peaked or _fall(facts):
        return True
    evidence = (
        f"On {sample.size} that it was trained on, the model's {metric} is only {own:.3f}. On "
        f"{'dev' if facts.dev else 'the folds'} it is {dev:.3f}."
    )
    return Finding("Underfitting", evidence, *_to_learn(facts))


def _to_learn(facts: Facts) -> tuple[str, dict[str, Any]]:
    """The remedy and the flags for a model that has not learned, judged by the auto recipe."""
    if not (facts.training and facts.config):
        return "Check that these rows are like those that the model was trained on.", {}
    if facts.selected:
        return (
            "No candidate did better. Check the labels, label more rows, or raise --time_budget.",
            {},
        )
    if facts.training.method in ("frozen", "contrastive"):
        changes: dict[str, Any] = {
            "recipe": "auto",
            "method": "head_first",
            "num_train_epochs": None,
        }
        return "Fine-tune the whole model, and not only its head.", changes
    rate = facts.training.learning_rate
    epochs = facts.training.epochs
    usual_rate = auto.learning_rate(facts.config)
    usual_epochs = auto.num_epochs(facts.counts["train"], facts.config)
    changes = {"adam_bias_correction": True}
    steps = []
    if _needs_scaling(facts):
        steps.append("scale the labels, since a new head does not learn numbers of this size")
        changes["scale_labels"] = True
    if not usual_rate / 2 <= rate <= usual_rate * 3:
        way = "raise" if rate < usual_rate else "lower"
        steps.append(f"{way} the learning rate from {rate:g} to {usual_rate:g}")
        changes["learning_rate"] = usual_rate
    if "freeze_layers" in facts.command.flags:
        steps.append("let all layers learn")
        changes["freeze_layers"] = None
    if _is_skewed(facts) and not facts.command.flags.keys() & _BALANCING:
        steps.append("repeat the rows of the rare classes")
        changes["resample"] = "over"
    if epochs < usual_epochs or not steps:
        changes["num_train_epochs"] = usual_epochs if steps else max(usual_epochs, 2 * epochs)
        steps.append(f"train for {changes['num_train_epochs']:g} epochs in place of {epochs:g}")
    return f"{', and '.join(steps).capitalize()}.", changes


def _needs_scaling(facts: Facts) -> bool:
    points = facts.review.points if facts.review else None
    if points is None or facts.settings.keys() & {"label_scale", "head"}:
        return False
    return auto.needs_scaling(points[:, 0].mean(), points[:, 0].std())


def _is_skewed(facts: Facts) -> bool:
    """Whether the one answer that the model gives may just be a class that dwarfs the others."""
    counts = sorted(facts.training.class_counts.values()) if facts.training else []
    has_one_answer = bool(facts.review and facts.review.only_answer)
    return has_one_answer and len(counts) > 1 and counts[-1] >= _RATIO * counts[-2]


def _fall(facts: Facts) -> tuple[int, float, float] | None:
    """The best step, its dev score and the kept step's, if that is lower by more than luck."""
    scores = facts.history.scores
    curve = {step: values[f"eval_{facts.metric}"] for step, values in scores.items()}
    if facts.step not in curve or "dev" not in facts.sizes:
        return None
    best = max(curve, key=curve.__getitem__)
    has_fallen = curve[best] - curve[facts.step] > _luck(facts.counts["dev"])
    return (best, curve[best], curve[facts.step]) if has_fallen and best < facts.step else None


def _luck(rows: int) -> float:
    """About how far a score between 0 and 1 may be off by chance, on so many rows."""
    return max(0.01, 0.75 / math.sqrt(rows))


def _overfitting(facts: Facts) -> Result:
    if not facts.training or len(facts.history.scores) < 2:
        return None
    fall = _fall(facts)
    if not fall:
        return True
    best, top, last = fall
    evidence = f"The dev {facts.metric} was {top:.3f} at step {best:,}, and fell to {last:.3f} by "
    evidence += f"step {facts.step:,}."
    if not best:
        rate = facts.training.learning_rate / 4
        remedy = f"Keep the model that you started from, or lower the learning rate to {rate:g}."
        return Finding("Training made the model worse", evidence, remedy, {"learning_rate": rate})
    remedy = "Keep the best step in place of the last."
    return Finding("Overfitting", evidence, remedy, {"best_metric": facts.metric})


def _cut_texts(facts: Facts) -> Result:
    limit = facts.max_input_length
    sizes = facts.sizes.get("train") or facts.sizes.get("dev") or facts.sizes["test"]
    if not (limit and facts.config):
        return True
    cut = sizes.share_over(limit)
    if cut <= _CUT:
        return True
    length = facts.settings["max_seq_length"]
    wanted = int(np.percentile(sizes.lengths, 95)) + length - limit  # With the markers.
    wanted = math.ceil(wanted / 16) * 16
    most = facts.config.max_position_embeddings
    changes: dict[str, Any]
    if wanted > most and "truncation" in facts.settings:
        changes = {"truncation": "sliding"}
        remedy = "Read each text whole, in windows. Training will take longer."
    elif length == most:
        changes = {}
        remedy = "Split the texts, or start from a model that reads longer ones."
    else:
        changes = {"max_seq_length": min(wanted, most)}
        remedy = f"Read up to {min(wanted, most)} tokens. Training will take longer."
    evidence = (
        f"{cut:.0%} of the texts are longer than {limit} tokens, and the model never sees the rest "
        "of them."
    )
    return Finding("Much text is cut", evidence, remedy, changes)


def _rare_classes(facts: Facts) -> Result:
    counts = facts.training.class_counts if facts.training else None
    if not (facts.review and counts):
        return None
    common = max(counts, key=counts.__getitem__)
    rare = [name for name, count in counts.items() if 0 < count * _RATIO <= counts[common]]
    _, recalls, _, rows = np.reshape([facts.review.classes[name] for name in rare], (-1, 4)).T
    hits = round(recalls @ rows)
    total = int(rows.sum())
    if rare and total < 5:
        return None
    if hits >= total / 2:
        return True
    if len(rare) < len(counts) / 4:  # They hardly move macro F1.
        return False
    named = f"“{rare[0]}”" if len(rare) == 1 else f"the {len(rare)} rare classes"
    evidence = (
        f"Train has {counts[common]:,} rows of “{common}”, and at most "
        f"{max(counts[name] for name in rare):,} of each rare class. Of {named}, the model finds "
        f"only {share(hits, total, 'scored rows')}."
    )
    remedy = "Label more rows of the rare classes."
    changes: dict[str, Any] = {}
    if facts.settings.get("label_type") == "multi" and not facts.settings["thresholds"]:
        remedy = "Give each label a threshold of its own."
        changes = {"tune_thresholds": True}
    elif not facts.command.flags.keys() & _BALANCING:
        remedy = "Repeat their rows in training. Judge by macro F1, not by accuracy."
        changes = {"resample": "over"}
    return Finding("Rare classes are missed", evidence, remedy, changes)


def _wrong_labels(facts: Facts) -> Result:
    if not (facts.review and facts.review.confusion):
        return None
    hits, _, wrong = facts.review.confusion.counts.sum(axis=0)
    if wrong <= hits or wrong < 10:
        return bool(wrong <= hits)
    evidence = f"The model gives {wrong:,} wrong labels, and {hits:,} right ones."
    thresholds = facts.settings.get("thresholds")
    if thresholds:
        evidence += (
            f" Its thresholds go down to {min(thresholds):.3f}, so that rare labels are found."
        )
    remedy = "Label more rows. Until then, trust a label only if its precision below is high."
    return Finding("Most labels that it gives are wrong", evidence, remedy)


def _simpler_methods(facts: Facts) -> Result:
    standings = facts.standings
    if not standings:
        return None
    lead = standings.rival[1].lead
    flags = facts.command.flags
    if lead.verdict == "better":
        return True
    defaults = {name for models in default_models.FOR_TEXTS.values() for name in models}
    defaults.update(*default_models.FOR_FEW_TEXTS.values())
    if lead.gain > 0 or (lead.verdict != "worse" and standings.rows < 100):
        changes = {} if facts.crossed or "teacher" in flags else {"folds": 5}
        remedy = "Label more rows." if facts.crossed else "Judge on all the rows, in five folds."
        return Finding("BERT may not have helped", standings.verdict, remedy, changes)
    remedy = "Use the simple method, or label more rows."
    changes = {}
    if flags.get("init_checkpoint") not in defaults and "teacher" not in flags:
        remedy = "Let the auto recipe choose a model for these texts, or use the simple method."
        changes = _other_model(facts, None)
    return Finding("BERT did not help", standings.verdict, remedy, changes)


def _overconfidence(facts: Facts) -> Result:
    if not (facts.review and facts.review.confidence and facts.main):
        return None
    confidence, right = facts.review.confidence
    if confidence - right <= 0.05 + _luck(facts.main.rows):
        return True
    evidence = f"The model gives its answers a probability of {rounded(confidence)} on average, "
    evidence += f"but only {right:.1%} of them are right."
    if "temperature" in facts.settings:
        return Finding("The probabilities are too high", evidence, "Do not rely on them here.")
    changes: dict[str, Any] = {"calibrate": True}
    if facts.training and not (facts.dev or facts.folds):
        changes["dev_fraction"] = 0.1
    return Finding(
        "The probabilities are too high", evidence, "Calibrate them on dev rows.", changes
    )


def _other_model(facts: Facts, name: str | None) -> dict[str, Any]:
    """The flags that start from another model. With no name, the auto recipe chooses it."""
    if not (facts.training and facts.training.has_texts):
        return {}
    return dict.fromkeys(_OF_THE_MODEL) | {"recipe": "auto", "init_checkpoint": name}


_CHECKS: dict[str, Check] = {  # The gravest first.
    "dev rows that are also in train": _shared_rows,
    "unknown tokens": _unknown_tokens,
    "cut texts": _cut_texts,
    "one answer for all rows": _one_answer,
    "underfitting": _underfitting,
    "a dev score that falls (overfitting)": _overfitting,
    "missed rare classes": _rare_classes,
    "more wrong labels than right ones": _wrong_labels,
    "no gain over simpler methods": _simpler_methods,
    "probabilities that are too high": _overconfidence,
}
_ONE_CLASS = "single", "hierarchical"
_ONLY_FOR = {
    _rare_classes: (*_ONE_CLASS, "multi"),
    _wrong_labels: ("multi",),
    _overconfidence: _ONE_CLASS,
}
_POOR_SCORES = (_rare_classes, _wrong_labels, _simpler_methods, _overconfidence)
# What follows from a root cause, and so would only give advice against it.
_EXPLAINS: dict[Check, Sequence[Check]] = {
    _unknown_tokens: (_cut_texts, _one_answer, _underfitting, *_POOR_SCORES),
    _cut_texts: (_simpler_methods,),
    _one_answer: (_underfitting, _overfitting, *_POOR_SCORES),
    _underfitting: (_overfitting, *_POOR_SCORES),
    _overfitting: (_simpler_methods, _overconfidence),
}
