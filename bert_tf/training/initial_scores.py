"""What the model that a run started from has to say, though the run may have been resumed since."""

from absl import logging

from bert_tf.errors import UserError
from bert_tf.runtime.devices import Devices
from bert_tf.tasks.splits import EncodedSplit
from bert_tf.tasks.table import scoring_of
from bert_tf.tasks.task import Answered, Task
from bert_tf.training.evaluator import Evaluator
from bert_tf.training.run import Run

_TITLE = "Asking the starting model"


def answered(
    run: Run, task: Task, split: EncodedSplit, devices: Devices, batch_size: int
) -> Answered:
    if not (run.initial and run.initial.tensors):
        raise UserError("This run needs the model that it starts from. Give --init_checkpoint.")
    return Evaluator.of(run.initial, task, devices, batch_size).answer(split, _TITLE)


def scores(
    run: Run, task: Task, dev: EncodedSplit | None, devices: Devices, batch_size: int
) -> dict[str, float]:
    """On the dev rows, if the task can answer before it is trained."""
    if not scoring_of(task).answers_untrained:
        return {}
    if not (dev and run.initial and run.initial.tensors):
        wanted = "--init_checkpoint" if dev else "--dev_file or --dev_fraction=0.1"
        logging.info("For the scores before and after training, give %s.", wanted)
        return {}
    evaluator = Evaluator.of(run.initial, task, devices, batch_size)
    return evaluator.scores(evaluator.answer(dev, _TITLE))


def as_lines(scores: dict[str, float]) -> dict[str, float]:
    """For `eval_results.txt`, beside the trained model's."""
    return {n.replace("eval_", "before_", 1): v for n, v in scores.items() if n != "loss"}
