"""The files that a fine-tuning command writes beside its model."""

from bert_tf.batching import records
from bert_tf.checkpoints.learned_rows import LearnedRows
from bert_tf.readers.splits import labelled_rows
from bert_tf.reports import page
from bert_tf.reports.evaluation import ROW_SCORES, RunScores
from bert_tf.reports.facts import Outcome, gather
from bert_tf.tasks import results
from bert_tf.tasks.recorded import RecordedText
from bert_tf.tasks.table import scoring_of, writing_of
from bert_tf.training import initial_scores
from bert_tf.training.job import Job
from bert_tf.tuning import folds


def result_names(job: Job) -> list[str]:
    """The files and folders that the command will write."""
    options, splits = job.options, job.splits
    fold_count = options.recipes.repeats.folds
    names = writing_of(job.task).output_names(splits)
    if "dev" in splits and options.evaluates:
        names.append(results.SCORES)
    if "test" in splits and labelled_rows(splits["test"].examples):
        names.append(results.TEST_SCORES)
    if fold_count:
        names += [results.FOLD_SCORES, results.SUSPECTS, *folds.names(fold_count)]
    if options.run.output_dir and ("dev" in splits or fold_count):
        names.append(ROW_SCORES)
    if options.trains:
        names.append(page.REPORT)
    return names


def write_results(job: Job, outcome: Outcome) -> None:
    options, folder, task = job.options, job.run.files, outcome.model.task
    if outcome.dev_scores and options.evaluates:
        lines = outcome.dev_scores | initial_scores.as_lines(outcome.initial_scores)
        results.write_scores(folder, lines, outcome.step)
    writing_of(task).write_outputs(folder, outcome.answered)
    if outcome.crossed:
        folds.write(folder, task, outcome.crossed)
    test_rows, test_scores = [], {}
    if "test" in outcome.answered:
        test_rows = _test_rows_to_score(job)
        test = outcome.answered["test"]
        test_scores = results.write_test_scores(folder, scoring_of(task), test, test_rows)
    if not folder.is_named:  # The working directory gets only the results that were asked for.
        return

    if options.writes_records:
        _write_records(job)
    held_out = outcome.answered.get("dev") or outcome.crossed
    if held_out:
        RunScores.of(task, held_out.examples, held_out.answers).write(folder, outcome.step)
    if options.trains or outcome.dev_scores:
        page.write(folder, gather(job, outcome, test_rows, test_scores))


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
