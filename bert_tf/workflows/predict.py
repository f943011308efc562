"""`predict`: answers a stream of texts with a run folder or an export."""

import contextlib
import itertools
import json
import sys
from collections.abc import Iterator
from typing import Any

from bert_tf import progress, storage
from bert_tf.data.example import Example
from bert_tf.data.lines import STANDARD_INPUT
from bert_tf.data.readers import read_examples, remembering
from bert_tf.errors import UserError
from bert_tf.inference.devices import connect
from bert_tf.inference.loading import build_predictor
from bert_tf.inference.predictor import ModelPredictor, Predictor, answer_rows
from bert_tf.model.folder import open_source
from bert_tf.serving import versions
from bert_tf.tasks.encoding import encode
from bert_tf.workflows import dry_run, results
from bert_tf.workflows.jobs import LoadJob, PredictJob
from bert_tf.workflows.task_choice import check_pairs, trained

CHUNK = 512  # Examples held in memory at a time.


def open_model(job: LoadJob) -> tuple[Predictor, dict[str, Any]]:
    """An export or a trained checkpoint, and its notes."""
    version = versions.find(job.model.model_dir)
    if version and (flags := job.devices.given() | job.task.given()):
        raise UserError(
            f"{version} is an export, which runs as it is. For --{min(flags)}, name the run folder."
        )
    devices = connect(job.devices)
    if version:
        from bert_tf.serving.exported import open_export

        export = open_export(version)
        return export, export.notes
    source = open_source(job.model.as_initial())
    task = trained(source, job.task, job.public.task_name)
    return build_predictor(source, task, devices), source.notes


def run(job: PredictJob) -> None:
    model, notes = open_model(job)
    stream = job.stream
    examples = _examples(job, notes.get("run", {}).get("columns"))
    if job.devices.tpu_dry_run and isinstance(model, ModelPredictor):
        windows = encode(model.task, model.tokenizer, list(itertools.islice(examples, CHUNK)))
        dry_run.rehearse_answers(model, windows, stream.predict_batch_size)
        return
    with contextlib.ExitStack() as stack:
        output = sys.stdout.buffer
        if stream.output_file:
            output = stack.enter_context(storage.writing(stream.output_file))  # type: ignore[assignment]
        bar = stack.enter_context(progress.bar("Predicting", None, "texts", transient=True))
        is_first = True
        while chunk := list(itertools.islice(examples, CHUNK)):
            check_pairs(model.task, chunk[0].file, chunk[0].pair is not None)
            answers = model.answer(chunk, stream.predict_batch_size)
            if stream.writes_json:
                text = "".join(
                    f"{json.dumps(r, ensure_ascii=False)}\n" for r in answer_rows(answers)
                )
            else:
                rows = results.answer_table(model.task, chunk, answers)
                text = results.as_tsv(rows if is_first else rows[1:])
            output.write(text.encode())
            output.flush()
            bar.update(len(chunk))
            is_first = False


def _examples(job: PredictJob, columns: dict[str, Any] | None) -> Iterator[Example]:
    stream = job.stream
    if stream.text is not None:
        return iter([Example(stream.text, stream.text_pair, file="--text")])
    if (path := stream.input_file or STANDARD_INPUT) == STANDARD_INPUT:
        return read_examples(path, job.table, labelled=False)  # It cannot be read twice.
    return remembering(lambda table: read_examples(path, table, labelled=False), job.table, columns)
