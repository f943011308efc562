"""The methods that end with a fitted head: on the encoder as it is, or after contrastive tuning."""

import dataclasses
import os
from collections.abc import Callable, Mapping

from absl import logging

from bert_tf.checkpoints.metadata import Metadata
from bert_tf.model.names import encoder_weights
from bert_tf.runtime.devices import Devices
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.table import fitting_of
from bert_tf.tasks.task import Examples
from bert_tf.training.evaluator import Evaluator
from bert_tf.training.head_fit import HeadFit
from bert_tf.training.job import Job, Start, Trained
from bert_tf.training.options import FineTuneOptions
from bert_tf.training.recipes.options import RecipeOptions
from bert_tf.training.starting import starting_model
from bert_tf.training.supervised import as_finished, run_record

CONTRASTIVE = "contrastive"  # The folder of that run, until the head is fitted.
Train = Callable[[Mapping[str, Examples], FineTuneOptions, Devices, Start], Trained]


def fit(job: Job, train: Train) -> Trained:
    """`train` is the one of `train.py`. The model is stored as step 1."""
    run, devices = job.run, job.devices
    is_contrastive = job.options.recipes.method.method == "contrastive"
    epochs = job.options.training.epochs.num_train_epochs
    record = run_record(
        job, {"steps": 1} | ({"num_train_epochs": epochs} if is_contrastive else {})
    )
    run.check_resumable(Metadata(job.task.record(), record))
    model = starting_model(job)
    if run.resumes:
        logging.warning("%s has its model already, so nothing is left to train.", run.folder)
        return Trained(as_finished(job, model), run.step)

    if is_contrastive:
        _tune(job, model, train)
    HeadFit(job, lambda: model, {} if is_contrastive else job.start.vectors).assign()
    run.keep(model.model.named_weights(), job.task.record(), record, devices)
    if devices.writes:
        run.files.remove(CONTRASTIVE)
    return Trained(model, run.step)


def _tune(job: Job, model: Evaluator, train: Train) -> None:
    """Trains the encoder as an embedder, which draws the texts of each class together."""
    whole, settings = job.options, job.task.record().settings
    if job.devices.writes:
        job.run.files.claim_nested(CONTRASTIVE)
    pooling = "max" if settings["pooling"] == "max" else "mean"
    options = dataclasses.replace(
        whole,
        task_name=Embedding.name,
        task={"max_seq_length": job.task.max_seq_length, "pooling": pooling},
        files=dataclasses.replace(whole.files, dev_fraction=0.0),
        run=dataclasses.replace(whole.run, output_dir=os.path.join(job.run.folder, CONTRASTIVE)),
        recipes=RecipeOptions(whole.recipes.rates, whole.recipes.regularization),
    )
    rows = fitting_of(job.task).numbered_rows(job.splits["train"].examples)
    tuned = train({"train": rows}, options, job.devices, job.start).model.model
    values = job.devices.fetch(encoder_weights(tuned.encoder))
    for name, weight in encoder_weights(model.model.encoder).items():
        weight.assign(values[name])
