"""Every technique against the plain run: its score, and its cost in processor time."""

import concurrent.futures
import functools
import json
import multiprocessing
import os
import re
import shutil
import statistics
import time
from pathlib import Path

import tabulate

from bert_tf.commands import console
from tools.benchmarks import studies
from tools.benchmarks.studies import Study

SEEDS = (1, 2, 3)
MINUTE = 60
Results = dict[str, list[tuple[float, float]]]  # For each variant, a score and seconds by seed.


def table(data_dir: str, work_dir: str, jobs: int) -> str:
    os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"), "1")
    run = functools.partial(_run_study, Path(data_dir).resolve(), Path(work_dir).resolve())
    with concurrent.futures.ProcessPoolExecutor(
        jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        found = list(pool.map(run, studies.STUDIES))
    rows = []
    for study, results in zip(studies.STUDIES, found, strict=True):
        plain = [statistics.mean(column) for column in zip(*results[""], strict=True)]
        for variant in study.variants:
            scores, seconds = zip(*results[variant], strict=True)
            score = statistics.mean(scores)
            cost = statistics.mean(seconds)
            spread = (
                f"{100 * min(scores):.1f} to {100 * max(scores):.1f}" if scores[1:] else "one run"
            )
            name = f"`{re.sub('(DATA|WORK)/', '', variant)}`".replace("`then ", "then `")
            gain = f"{100 * (score - plain[0]):+.1f}" if variant else ""
            times = f"{cost / plain[1]:.1f}×" if variant else f"{cost:.0f} s"
            rows.append(
                [
                    name if variant else f"**{study.title}**",
                    f"{100 * score:.1f}",
                    spread,
                    gain,
                    times,
                ]
            )
    headers = ["", "Score", "Over seeds", "Gain", "Time"]
    return re.sub(" +", " ", tabulate.tabulate(rows, headers, "github", disable_numparse=True))


def _run_study(data: Path, work_dir: Path, study: Study) -> Results:
    console.set_up()
    work = work_dir / study.name
    work.mkdir(parents=True, exist_ok=True)
    kept = work / "results.json"
    results: Results = json.loads(kept.read_text()) if kept.exists() else {}
    missing = [variant for variant in study.variants if variant not in results]
    if missing:
        studies.prepare(study, data, work)
        _warm_up(data, work)
    for variant in missing:
        # A variant that starts with "then" goes on in the folders of the last one that does not.
        number = study.variants.index(variant)
        last = None
        while study.variants[number].startswith("then "):
            number -= 1
            last = results[study.variants[number]]
        runs = []
        for seed in SEEDS[: len(last or SEEDS)]:
            folder = work / f"run_{number}_{seed}"
            if not last:
                shutil.rmtree(folder, ignore_errors=True)
            runs.append(
                _run_once(study, f"{variant.removeprefix('then ')} --seed={seed}", folder, data)
            )
            if not last and runs[0][1] > MINUTE:
                break
        results[variant] = runs
        kept.write_text(json.dumps(results))
    return results


def _warm_up(data: Path, work: Path) -> None:
    """Imports and first compilations would otherwise count against the plain run."""
    (work / "few.tsv").write_text("text\tlabel\na\t0\nb\t1\n")
    shutil.rmtree(work / "warm_up", ignore_errors=True)
    files = "--train_file=WORK/few.tsv --dev_file=WORK/few.tsv --output_dir=WORK/warm_up"
    studies.command("run_classifier", f"{studies.TINY} {files}", data, work)


def _run_once(study: Study, flags: str, folder: Path, data: Path) -> tuple[float, float]:
    """Unless the variant says otherwise, dev is evaluated once, at the end."""
    usual = f"--eval_steps=1000000 --eval_batch_size=32 --output_dir=WORK/{folder.name}"
    start = time.process_time()
    studies.command("run_classifier", f"{study.flags} {usual} {flags}", data, folder.parent)
    seconds = time.process_time() - start
    scores = dict(
        line.split(" = ") for line in (folder / "eval_results.txt").read_text().splitlines()
    )
    return float(scores[study.metric]), seconds
