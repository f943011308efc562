"""--trials: Optuna searches around the command's own settings, judged on the dev rows alone."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

from absl import logging

from bert_tf import storage
from bert_tf.checkpoints.fingerprints import digest_of
from bert_tf.errors import UserError
from bert_tf.runtime.devices import Devices
from bert_tf.tasks.splits import EncodedSplit
from bert_tf.tasks.table import scoring_of
from bert_tf.tasks.task import Task
from bert_tf.training.command_line import as_flags
from bert_tf.training.history import History
from bert_tf.training.job import Job
from bert_tf.training.loop import Diverged
from bert_tf.training.options import FineTuneOptions, SupervisedOptions
from bert_tf.training.recipes.stopping import Stopping
from bert_tf.training.resume_checks import differences
from bert_tf.training.run import Run
from bert_tf.tuning import subruns

TRIALS = "trials.json"
_WEIGHTS = "initial weights"
_RANDOM_TRIALS = 4  # Before these are done, none is guided or pruned.
TrialRecord = dict[
    str, Any
]  # Of a trial: its flags, its score at each evaluation, and its last score.


def search(job: Job) -> FineTuneOptions:
    """The options of the best trial. Any model of other options is gone from the folder."""
    optuna = _optuna()
    options, devices, _, run, task, splits = job
    if "dev" not in splits:
        raise UserError("--trials needs dev rows. Give --dev_file or --dev_fraction.")
    stopping = Stopping.of(options.recipes.stopping, scoring_of(task).metrics)
    metric = stopping.metric or f"eval_{scoring_of(task).metrics[0]}"
    rows = {name: splits[name].examples for name in ("train", "dev")}
    names = [f"trial-{number + 1}" for number in range(options.recipes.repeats.trials or 0)]
    run.files.require_free(TRIALS, *names)
    records, identity = _done(run, _identity(options, task, splits))
    if run.overwrites:
        if devices.writes:
            run.files.clear_run()
        kept = dataclasses.replace(options.run, overwrite=False)  # Or it would lose the trials.
        options = dataclasses.replace(options, run=kept)
    devices.wait_for_all()

    def attempt(trial: Any, name: str) -> TrialRecord:
        curve: list[float] = []
        record: TrialRecord = {"flags": trial.params, "curve": curve, "score": None}

        def watch(history: History) -> None:
            for scores in list(history.scores.values())[len(curve) :]:
                curve.append(scores[metric])
                trial.report(curve[-1], len(curve))
            if trial.should_prune():
                raise optuna.TrialPruned

        logging.info("%s: %s", name, as_flags(trial.params))
        try:
            own = job._replace(options=_with(options, trial.params))
            trained = subruns.train_inside(own, name, rows, watch)
        except (optuna.TrialPruned, Diverged) as stop:
            if not records:  # They are the command's own settings.
                raise
            logging.info("%s %s.", name, "diverged" if isinstance(stop, Diverged) else "is pruned")
            return record
        on_dev = trained.on_dev or trained.model.answer(splits["dev"])
        score = trained.model.scores(on_dev)[metric]
        logging.info("%s: %s = %.4f", name, metric, score)
        return record | {"score": score}

    for name in names[len(records) :]:
        records.append(attempt(_ask(options, metric, records, devices), name))
        devices.wait_for_all()
        if devices.writes:
            if _best(records, metric) is records[-1]:
                run.files.clear_run(keep=(TRIALS, name))
            stored = {"format_version": 1, "metric": metric, "search": identity, "trials": records}
            run.files.write_text(TRIALS, json.dumps(stored, indent=1))
            run.files.remove(name)
        devices.wait_for_all()

    best = _best(records, metric)
    note = f"The best of {len(records)} trials had {as_flags(best['flags'])}."
    note += " The dev rows chose it, so their scores are a little too good."
    logging.info("%s", note)
    command = options.command.changed(best["flags"] | {"trials": None})._replace(note=note)
    return dataclasses.replace(_with(options, best["flags"]), command=command)


def _optuna() -> Any:
    try:
        import optuna
    except ImportError:
        raise UserError(
            "--trials needs Optuna, which is an extra. Run: pip install optuna"
        ) from None
    return optuna


def _ask(
    options: FineTuneOptions, metric: str, records: list[TrialRecord], devices: Devices
) -> Any:
    """The next trial follows from the seed and the records, so a killed one is asked again."""
    optuna = _optuna()
    train, epochs, _ = options.training
    rate, passes, size = train.learning_rate, epochs.num_train_epochs, train.train_batch_size
    if not rate:
        raise UserError("--trials searches around --learning_rate, so it cannot be 0.")
    unit = 2 * devices.replicas * train.gradient_accumulation_steps
    choice = optuna.distributions.CategoricalDistribution
    space = {
        "learning_rate": optuna.distributions.FloatDistribution(rate / 4, rate * 8, log=True),
        "num_train_epochs": choice([passes * factor for factor in (0.5, 1, 2, 4)]),
        "train_batch_size": choice(
            [size, size * 2] if size % unit else [size // 2, size, size * 2]
        ),
    }
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        direction="minimize" if metric == "eval_loss" else "maximize",
        sampler=optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS, seed=train.seed + len(records)
        ),
        pruner=optuna.pruners.PercentilePruner(
            75, n_startup_trials=_RANDOM_TRIALS, n_warmup_steps=2, n_min_trials=2
        ),
    )
    for record in records:
        state = optuna.trial.TrialState["PRUNED" if record["score"] is None else "COMPLETE"]
        study.add_trial(
            optuna.trial.create_trial(
                state=state,
                value=record["score"],
                params=record["flags"],
                distributions=space,
                intermediate_values=dict(enumerate(record["curve"], 1)),
            )
        )
    if not records:
        study.enqueue_trial(dict(zip(space, (rate, passes, size), strict=True)))
    return study.ask(space)


def _best(records: list[TrialRecord], metric: str) -> TrialRecord:
    """The earliest, on a tie."""
    sign = -1 if metric == "eval_loss" else 1
    return max(records, key=lambda r: -math.inf if r["score"] is None else sign * r["score"])


def _with(options: FineTuneOptions, flags: Mapping[str, Any]) -> FineTuneOptions:
    train, epochs, table = options.training
    train, epochs = train.pick(vars(train) | dict(flags)), epochs.pick(vars(epochs) | dict(flags))
    return dataclasses.replace(options, training=SupervisedOptions(train, epochs, table))


def _identity(
    options: FineTuneOptions, task: Task, splits: Mapping[str, EncodedSplit]
) -> dict[str, Any]:
    """All that the scores of two trials must share to be compared."""
    train, epochs, _ = options.training
    found = {n: v for group in (train, *options.recipes) for n, v in group.resume_keys().items()}
    found |= {**options.task, **epochs.non_default(), **options.recipes.stopping.non_default()}
    found |= {**options.recipes.distillation.non_default(), "task": task.name}
    found |= {f"{name} data": digest_of(splits[name].examples) for name in ("train", "dev")}
    return json.loads(json.dumps(found))


def _done(run: Run, identity: dict[str, Any]) -> tuple[list[TrialRecord], dict[str, Any]]:
    """The trials that the folder has of this search; and its identity, with the initial weights."""
    stored: dict[str, Any] = {}
    if run.files.owns(TRIALS) and not run.overwrites:
        stored = storage.read_json(run.files.path_of(TRIALS))
    elif run.resumes:
        run.refuse("that did not come from --trials")
    if run.initial and run.initial.tensors:
        recorded = stored.get("search", {}).get(_WEIGHTS)
        if recorded or not stored:
            identity = identity | {_WEIGHTS: run.initial.fingerprint_like(recorded)}
    if stored:
        unset = dict.fromkeys(stored["search"] | identity, "unset")
        run.refuse_any(differences(unset | stored["search"], unset | identity))
    return stored.get("trials", []), identity
