"""What the model that a run started from answers, though the run may have been resumed since."""

from absl import logging

from bert_tf.errors import UserError
from bert_tf.tasks.table import scoring_of
from bert_tf.tasks.task import Arrays
from bert_tf.training.evaluator import Evaluator
from bert_tf.training.job import Job

_TITLE = "Asking the starting model"


def answers_to_train(job: Job) -> Arrays:
    model = _initial_model(job)
    if not model:
        raise UserError("This run needs the model that it starts from. Give --init_checkpoint.")
    return model.answer(job.splits["train"], _TITLE).answers


def on_dev(job: Job) -> dict[str, float]:
    """Empty unless the task can answer before it is trained."""
    if not scoring_of(job.task).answers_untrained:
        return {}
    dev = job.splits.get("dev")
    model = _initial_model(job) if dev else None
    if not (dev and model):
        wanted = "--init_checkpoint" if dev else "--dev_file or --dev_fraction=0.1"
        logging.info("For the scores before and after training, give %s.", wanted)
        return {}
    return model.scores(model.answer(dev, _TITLE))


def as_lines(scores: dict[str, float]) -> dict[str, float]:
    """For `eval_results.txt`, beside the trained model's."""
    return {n.replace("eval_", "before_", 1): v for n, v in scores.items() if n != "loss"}


def _initial_model(job: Job) -> Evaluator | None:
    weights = job.run.initial
    if not (weights and weights.tensors):
        return None
    return Evaluator.of(weights, job.task, job.devices, job.options.run.eval_batch_size)
