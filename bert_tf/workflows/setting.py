"""What a fine-tuning command starts from: devices, weights, a teacher, and encoded data."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from bert_tf.data import splits
from bert_tf.data.example import Example
from bert_tf.errors import UserError
from bert_tf.inference.devices import Devices, connect
from bert_tf.inference.evaluation import Evaluation, evaluate
from bert_tf.inference.predictor import ModelPredictor
from bert_tf.model.folder import Source, open_source
from bert_tf.model.options import ModelOptions
from bert_tf.serving import versions
from bert_tf.tasks.encoding import Sizes, encode_and_report
from bert_tf.tasks.options import LabelOptions
from bert_tf.tasks.task import Task, Tensors
from bert_tf.text.windows import Features
from bert_tf.training import run_folder
from bert_tf.training.recipes.distillation import keep_layers
from bert_tf.training.run_folder import Start
from bert_tf.workflows.fine_tuning_jobs import FineTuneJob

L = TypeVar("L", bound=LabelOptions)


class Setting(NamedTuple):
    job: FineTuneJob
    devices: Devices
    start: Start
    teacher: Source | None

    def like_teacher(self, options: L) -> L:
        """A student has its teacher's labels, unless flags say otherwise."""
        stored = (self.teacher.notes.get("task") if self.teacher else None) or {}
        names = [name for name in ("labels", "label_type", "label_separator") if stored.get(name)]
        return options.pick({name: stored[name] for name in names} | options.given())


@dataclasses.dataclass
class Part:
    """Train, dev or test."""

    examples: Sequence[Example]
    windows: Features
    sizes: Sizes
    outputs: Tensors = dataclasses.field(default_factory=dict)  # Empty until the model has run.

    def evaluate(self, predictor: ModelPredictor, task: Task, batch_size: int) -> Evaluation:
        self.outputs = predictor.outputs(self.windows, batch_size, "Evaluating")
        return evaluate(task, self.examples, self.windows, self.outputs, batch_size)


def begin(job: FineTuneJob) -> Setting:
    devices, layers, model = connect(job.devices), job.distillation.layers, job.model
    if job.export.export_dir:
        versions.check_folder(job.export.export_dir)
    if not job.trains:
        return Setting(job, devices, run_folder.open_start(job.run.output_dir, model, False), None)

    teacher, settings = None, dict[str, Any]()
    if name := job.distillation.teacher:
        teacher = open_source(ModelOptions(init_checkpoint=name))
        if not (model.init_checkpoint or model.bert_config_file):
            model = dataclasses.replace(model, init_checkpoint=name)
    if layers:
        settings["num_hidden_layers"] = len(layers)
    if (rate := job.regular.encoder_dropout) is not None:
        settings |= {"hidden_dropout_prob": rate, "attention_probs_dropout_prob": rate}
    start = run_folder.open_start(job.run.output_dir, model, settings=settings)
    if layers and not start.resumes:
        start = dataclasses.replace(start, source=keep_layers(start.source, layers))
    return Setting(job, devices, start, teacher)


def encoded(
    setting: Setting, task: Task, given: Mapping[str, Sequence[Example]]
) -> dict[str, Part]:
    """All input is checked here, before the slow work starts."""
    job, examples = setting.job, dict(given)
    if job.dev_fraction and "dev" not in examples and "train" in examples:
        examples["train"], examples["dev"] = splits.hold_out(examples["train"], job.dev_fraction)
    tunes, start = job.rare_classes.tune_thresholds, setting.start
    if "dev" not in examples and (tunes or (job.trains and job.stopping.given())):
        raise UserError("Stopping and thresholds need dev rows. Give --dev_file or --dev_fraction.")
    if made := next((example for example in examples.get("dev", ()) if example.is_made), None):
        raise UserError(f"{made.where}: this dev row was made by augment. Evaluate on real rows.")
    if tunes and not (job.trains or (start.resumes and start.source.notes)):
        raise UserError("Thresholds are stored with the model. Name its folder in --output_dir.")

    parts, tokenizer = {}, start.source.require_tokenizer()
    for split, rows in examples.items():
        windows, sizes = encode_and_report(task, tokenizer, rows, split)
        if split != "test" or rows[0].spans:  # Even untagged words show where the words are.
            windows |= task.targets(rows, windows)
        parts[split] = Part(rows, windows, sizes)
    return parts
