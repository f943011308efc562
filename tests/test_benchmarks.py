import os
import re
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from tests.support import ROOT, SHARED, TINY, as_flags, environment, needs_shared, needs_torch, run
from tools.benchmarks import accelerator, harness, limit, made_up, results, timing, turns

BASE = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "vocab_size": 30522}


def test_the_first_step_is_not_timed():
    laps = timing.Laps()
    laps.ends = [(100.0, 32), (102.0, 32), (106.0, 32)]
    assert laps.rates() == [16, 8]


def test_the_table_has_medians_ratios_and_shares_of_the_limit():
    values = {"ours": [5.0, 6.0, 40.0], "theirs": [2.0], harness.LIMIT: [8.0]}
    rows = harness.summary("rate", values, dict.fromkeys(values, 1.0)).splitlines()[2:4]
    assert [row.replace("|", " ").split() for row in rows] == [
        ["ours", "6.00", "5.00", "40.00", "1.00", "75%", "1.00"],
        ["theirs", "2.00", "2.00", "2.00", "3.00", "25%", "1.00"],
    ]


def test_a_printed_table_is_also_written_as_csv(tmp_path):
    table = harness.summary("rate", {"ours, compiled": [5.0]}, {"ours, compiled": 1.0})
    results.show(f"A title\n\n{table}\n", tmp_path / "new/a.csv")
    assert (tmp_path / "new/a.csv").read_text().splitlines() == [
        ",rate,lowest,highest,first / this,peak GB",
        '"ours, compiled",5.00,5.00,5.00,1.00,1.00',
    ]


def test_a_drift_that_both_share_leaves_a_ratio_firm():
    random = np.random.default_rng(0)
    drift = random.uniform(1, 2, (30, 1))
    ours, slower, equal = (drift * random.normal(ms, 0.2, (30, 10)) for ms in (10, 11, 10))
    ratio, low, high = turns.speed_ratio(ours, slower, np.mean)
    assert 1.09 < low < ratio < high < 1.11
    _, low, high = turns.speed_ratio(ours, equal, np.median)
    assert low < 1 < high


def test_a_server_that_refuses_fails_its_race_rather_than_winning_it(tmp_path):
    export = ROOT / "tests/data/release_1/int8"
    (texts := tmp_path / "texts.json").write_text('[["a", "b", "c"], ["", "", ""]]')
    call = harness.Call("ours.answers.embeddings", {"model": export, "engine": "auto"})
    arguments = {"texts_file": texts, "turn": 2, "client_count": 2}
    race = harness.Race("Vectors", "texts a second", {"ours": call}, arguments, 2)
    with pytest.raises(SystemExit, match=r"(?s)gives no vectors.*embeddings failed"):
        harness.Harness(1, None).table(race)


def test_one_token_takes_two_operations_for_each_of_bases_85_million_weights():
    assert limit.operations(BASE, tokens=1) == pytest.approx(2 * 85e6, rel=0.002)


@pytest.mark.parametrize("stop", ["terminate", "kill"])
def test_stopping_the_benchmark_stops_its_contender(stop, tmp_path):
    (tmp_path / "sleeper.py").write_text("import os\nos.system('sleep 60')")
    code = "from tools.benchmarks.harness import *\n"
    code += "Harness(1, None).run(Call('ours.commands.importing', {'module': 'sleeper'}))"
    paths = {"PYTHONPATH": f"{ROOT}:{tmp_path}"}
    benchmark = psutil.Popen([sys.executable, "-c", code], env=environment() | paths)
    while "sleep" not in [child.name() for child in benchmark.children(recursive=True)]:
        assert benchmark.poll() is None
        time.sleep(0.05)
    started = benchmark.children(recursive=True)
    getattr(benchmark, stop)()
    _, left = psutil.wait_procs([benchmark, *started], timeout=5)
    assert [process for process in left if process.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.large
@needs_shared
@needs_torch
def test_every_peer_runs_beside_us(tmp_path):
    data, classifier = SHARED / "data", tmp_path / "classifier"
    mrpc = {"task_name": "mrpc", "data_dir": data / "glue/MRPC", "num_train_epochs": 0.02}
    run("run_classifier", init_checkpoint=TINY, do_train=True, output_dir=classifier, **mrpc)
    flags = {"data_dir": data, "work_dir": tmp_path, "torch_python": os.environ["TORCH_PYTHON"]}
    flags |= {"model": TINY, "classifier": classifier, "rounds": 1, "steps": 1}
    line = [sys.executable, "-m", "tools.benchmarks", "mrpc", "pretraining", "request"]
    printed = subprocess.check_output(
        line + as_flags(flags), cwd=ROOT, env=environment(), text=True
    )
    rows = [row.split("|")[1:3] for row in printed.splitlines() if row.startswith("| ")]
    assert [name.strip() for name, median in rows if name.strip() and float(median) > 0] == [
        *("bert-tf", "keras-nlp", "Hugging Face", harness.LIMIT),
        *("bert-tf", "keras-nlp", "Hugging Face", "tf-models-official", harness.LIMIT),
        *("bert-tf", "bert-tf on ONNX Runtime", "ONNX Runtime", "OpenVINO"),
    ]


@pytest.mark.slow
def test_the_accelerator_benchmark_needs_only_jax_and_keras(tmp_path):
    absent = dict.fromkeys(["tensorflow", "psutil", "tabulate", "tqdm", "filelock"])
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update({absent})")
    variables = environment(JAX_PLATFORMS="cpu") | {"PYTHONPATH": f"{tmp_path}:{ROOT}"}
    line = [sys.executable, "-m", "tools.benchmarks.accelerator", "--size=tiny"]
    printed = subprocess.check_output(line, cwd=ROOT, env=variables, text=True)
    assert printed.count("of the CPU's in float32") == 4
    assert (
        len(re.findall(r"\| bert-tf \| the CPU, through JAX \| [1-9][\d,]* \| \d+% \|", printed))
        == 2
    )


@pytest.mark.parametrize("wrong", [1.04, float("nan")])
def test_the_accelerator_benchmark_stops_at_a_wrong_loss(wrong):
    accelerator.check({"loss": [2.0, 1.0]}, {"loss": [2.0, 1.02]})
    with pytest.raises(SystemExit, match="is a fault"):
        accelerator.check({"loss": [2.0, 1.0]}, {"loss": [2.0, wrong]})


def test_made_up_records_mask_real_tokens_once_each():
    records = made_up.batches("pre-training", 4, 50, 64, 99)
    rows = zip(
        *(records[n].reshape(200, -1) for n in ("input_mask", "masked_lm_positions")), strict=True
    )
    for mask, positions in rows:
        used = positions[positions > 0]
        assert len(set(used)) == round(0.15 * mask.sum())
        assert mask[used].all()
