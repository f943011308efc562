"""The few lines that end a run: how good the model is, where things are, and what to do next."""

import shlex

from bert_tf.reports.diagnosis import Diagnosis
from bert_tf.reports.facts import Facts


def lines(facts: Facts, diagnosis: Diagnosis, folder: str, report: str) -> str:
    gain = facts.pretraining.gain if facts.pretraining else None
    verdicts = (facts.summary, *(one.verdict for one in (facts.standings, gain) if one))
    titles = " ".join(f"{finding.title}." for finding in diagnosis.findings)
    found = {
        "Result": " ".join(filter(None, verdicts)) or "Nothing was evaluated.",
        "Model": "" if facts.evaluated else folder,
        "Report": f"{report}, which finds: {titles}" if titles else report,
        "Next": "" if facts.evaluated else _next_command(facts, shlex.quote(folder)),
    }
    return "\n".join(
        ["Done.", *(f"  {name + ':':8}{text}" for name, text in found.items() if text)]
    )


def _next_command(facts: Facts, folder: str) -> str:
    if facts.pretraining:
        return f"bert-tf train --init_checkpoint={folder} --train_file=YOUR_ROWS --output_dir=NEW"
    if facts.command.name == "run_embedder":
        return f"bert-tf search --init_checkpoint={folder} --input_file=YOUR_ROWS --index_dir=NEW"
    return f"bert-tf predict --model_dir={folder} --input_file=YOUR_ROWS"
