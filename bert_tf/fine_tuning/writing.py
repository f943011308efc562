"""The files that a fine-tuning command writes beside its model."""

import statistics

from bert_tf.batching import records
from bert_tf.checkpoints.learned_rows import LearnedRows
from bert_tf.fine_tuning import results_file, to_label
from bert_tf.readers.splits import labelled_rows
from bert_tf.reports import page
from bert_tf.reports.evaluation import ROW_SCORES, RunScores
from bert_tf.reports.facts import Judged, Outcome, gather
from bert_tf.tasks import results
from bert_tf.tasks.recorded import RecordedText
from bert_tf.tasks.table import learning_of, scoring_of, writing_of
from bert_tf.training import initial_scores
from bert_tf.training.evaluator import Evaluator
from bert_tf.training.fitted import CONTRASTIVE
from bert_tf.training.job import Job
from bert_tf.tuning import folds


def result_names(job: Job, is_searched: bool) -> list[str]:
    """The files and folders that the command will write."""
    options, splits = job.options, job.splits
    fold_count = options.recipes.repeats.folds
    has_test_labels = "test" in splits and labelled_rows(splits["test"].examples)
    names = writing_of(job.task).output_names(splits)
    if ("dev" in splits and options.evaluates) or (is_searched and "dev" not in splits):
        names.append(results.SCORES)
    if has_test_labels:
        names.append(results.TEST_SCORES)
    if fold_count:
        names += [results.FOLD_SCORES, results.SUSPECTS, *folds.names(fold_count)]
    has_scores = "dev" in splits or fold_count or has_test_labels
    if options.run.output_dir and has_scores:
        names.append(ROW_SCORES)
    if options.run.output_dir and (options.trains or has_scores):
        names.append(results_file.RESULTS)
    if options.trains:
        names.append(page.REPORT)
    if options.recipes.method.method == "contrastive":
        names.append(CONTRASTIVE)
    if to_label.is_wanted(job):
        names.append(to_label.TO_LABEL)
    return names


def write_results(job: Job, outcome: Outcome) -> str | None:
    """Returns the lines that the command should end with, if it wrote a report."""
    options, folder, task = job.options, job.run.files, outcome.model.task
    dev, test, crossed = outcome.answered.get("dev"), outcome.answered.get("test"), outcome.crossed
    judged = {}
    if crossed:
        folds.write(folder, task, crossed)
        judged["cross_validation"] = Judged(task, crossed.examples, crossed.answers, crossed.scores)
    if crossed and outcome.selected and not dev:  # The folds stand in for the dev rows.
        results.write_scores(folder, _as_dev_scores(outcome.model, crossed), outcome.step)
    if dev and outcome.dev_scores:
        judged["dev"] = Judged.of(job, task, dev.examples, dev.answers, outcome.dev_scores)
    if outcome.dev_scores and options.evaluates:
        lines = outcome.dev_scores | initial_scores.as_lines(outcome.initial_scores)
        results.write_scores(folder, lines, outcome.step)
    writing_of(task).write_outputs(folder, outcome.answered)
    if test:
        examples, answers = results.some_rows(test, _test_rows_to_score(job))
        scores = results.write_test_scores(folder, scoring_of(task), examples, answers)
        if scores:
            judged["test"] = Judged.of(job, task, examples, answers, scores)
    if not folder.is_named:  # The working directory gets only the results that were asked for.
        return None

    if options.writes_records:
        _write_records(job)
    if to_label.is_wanted(job):
        to_label.write(job, outcome.model)
    # Runs are compared in order to choose one, so test rows serve for that only if no others can.
    compared = judged.get("dev") or judged.get("cross_validation")
    if not (compared or RunScores.read(folder.path, outcome.step)):
        compared = judged.get("test")
    if compared:
        RunScores.of(task, compared.examples, compared.answers).write(folder, outcome.step)
    if not (options.trains or judged):
        return None
    results_file.write(job, outcome, judged)
    return page.write(folder, gather(job, outcome, judged))


def _as_dev_scores(model: Evaluator, crossed: folds.CrossValidation) -> dict[str, float]:
    learning = learning_of(model.task)
    losses = [learning.mean_losses(part, model.batch_size) for part in crossed.held_out]
    means = {name: statistics.fmean(one[name] for one in losses) for name in losses[0]}
    return {f"eval_{name}": value for name, value in crossed.scores.items()} | means


def _test_rows_to_score(job: Job) -> list[int]:
    """The numbers of those that have labels, and that the model has not learned."""
    examples = job.splits["test"].examples
    labelled = labelled_rows(examples)
    wanted = set(labelled)
    rows = [example for number, example in enumerate(examples) if number in wanted]
    is_scored = (job.run.learned or LearnedRows()).to_score(rows, job.task.what_is_learned)
    return [number for number, scored in zip(labelled, is_scored, strict=True) if scored]


def _write_records(job: Job) -> None:
    """Those that Google's code wrote stay, since they show the length that it trained with."""
    folder, writing = job.run.files, writing_of(job.task)
    for split_name, (examples, windows, _) in job.splits.items():
        name = writing.record_names.get(split_name)
        if name and folder.is_free(name) and not isinstance(examples[0].text, RecordedText):
            columns = writing.record_columns(split_name, examples, windows)
            with folder.draft_of(name) as draft:
                records.write_windows(draft, windows, columns, job.task.max_seq_length)
