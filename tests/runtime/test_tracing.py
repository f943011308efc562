"""Every task and recipe traces under a real TPUStrategy, whose cores are the CPU.

A new task, recipe or family of encoders adds a row to CASES.
"""

from typing import NamedTuple

import pytest
import tensorflow as tf

from bert_tf.runtime.tensorflow import steps, tpu
from tests.support import MICRO, PRETRAINING, run


class Case(NamedTuple):
    command: str
    base: str  # The fixture that gives its other flags.
    flags: dict = {}  # noqa: RUF012  A function among them is called with pytest's `request`.
    traces: int = 2  # Of training, and of each evaluation or prediction.


def fixture(name):
    return lambda request: request.getfixturevalue(name)


def dev_file(request):
    return request.getfixturevalue("colours") / "dev.tsv"


def classifier(traces=2, **flags):
    return Case("run_classifier", "colour_flags", flags, traces)


CASES = {
    "classifier": classifier(3, test_file=dev_file, precision="bfloat16"),
    "multi-label": classifier(
        label_type="multi", pooling="mean", focal_gamma=2, adversarial="fgm", freeze_layers=1
    ),
    "hierarchical": classifier(
        label_type="hierarchical",
        label_separator="i",
        pooling="attention",
        adversarial="pgd",
        adversarial_steps=2,
        gradient_accumulation_steps=2,
    ),
    "regression": Case("run_classifier", "number_flags", {"label_type": "regression"}),
    "sliding": classifier(
        truncation="sliding",
        pooling="max",
        class_weights="balanced",
        layer_lr_decay=0.8,
        gradual_unfreezing=True,
    ),
    "prompt": classifier(prompt="{text} the [MASK].", label_words="old,shiny,red", resample="over"),
    "distillation": classifier(
        3, teacher=fixture("trained"), unlabelled_file=dev_file, distill_layers=1, lora_rank=2
    ),
    "tagger": Case("run_tagger", "tagger_flags"),
    "crf": Case("run_tagger", "tagger_flags", {"crf": True}),
    "own head": Case("run_classifier", "own_head_flags"),
    "squad": Case("run_squad", "squad_flags", {"version_2_with_negative": True}),
    "embedder": Case(  # It also asks the starting model: for the negatives, and for its scores.
        "run_embedder", "colour_flags", {"hard_negatives": 1, "gradient_accumulation_steps": 2}, 4
    ),
    "pretraining": Case(
        "run_pretraining",
        "record_flags",
        {"pack_records": True, "dynamic_masking": True, "sentence_objective": "sentence_order"}
        | {"optimizer": "lamb", "recompute_activations": True, "gradient_accumulation_steps": 2},
    ),
    "electra": Case("run_pretraining", "record_flags", {"objective": "electra"}),
    "predict": Case("predict", "no_flags", {"model_dir": fixture("trained"), "text": "a"}, 1),
    "features": Case(
        "extract_features",
        "no_flags",
        {"init_checkpoint": fixture("pretrained"), "input_file": MICRO / "features_input.txt"}
        | {"output_file": "features.jsonl", "layers": "-1,-2", "max_seq_length": 32},
        1,
    ),
}
QUICK = ("classifier",)


@pytest.fixture
def no_flags():
    return {}


@pytest.fixture
def record_flags(pretrained):
    return PRETRAINING | {
        "init_checkpoint": pretrained,
        "eval_file": PRETRAINING["input_file"],
        "do_eval": True,
    }


@pytest.fixture
def number_flags(colour_flags, tmp_path_factory):
    path = tmp_path_factory.mktemp("numbers") / "rows.tsv"
    path.write_text("body\tlabel\n" + "".join(f"{'red ' * n}\t{n / 4}\n" for n in range(1, 17)))
    return colour_flags | {"train_file": path, "dev_file": path}


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in CASES]
)
def test_it_traces_under_a_tpu_strategy(name, request, tmp_path, monkeypatch):
    case, graphs, rehearse = CASES[name], [], steps._rehearse
    flags = request.getfixturevalue(case.base) | case.flags
    flags = {flag: value(request) if callable(value) else value for flag, value in flags.items()}
    flags |= {"output_dir": "run"} if case.command.startswith("run_") else {}

    def spy(title, call, *arguments):
        results = rehearse(title, call, *arguments)
        graphs.append(call._list_all_concrete_functions()[-1].graph.as_graph_def())
        return results

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(steps, "_rehearse", spy)
    monkeypatch.setattr(steps, "_run_compiled", lambda *_: 0)  # test_tpu.py compiles.
    run(case.command, tpu_dry_run=True, num_tpu_cores=2, **flags)

    assert len(graphs) == case.traces
    for graph in graphs:
        nodes = [node for function in graph.library.function for node in function.node_def]
        on_tpu = {node.op for node in nodes if "_tpu_replicate" in node.attr}
        assert "TPUReplicateMetadata" in on_tpu
        assert not on_tpu & {"Where", "Unique", "PyFunc", "EagerPyFunc", "Assert", "RaggedRange"}
        assert not [node for node in nodes if node.attr["padding_map"].list.s]  # No dynamic shapes.
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_with_use_tpu_only_the_tpus_kernels_are_missing(
    trained, record_flags, tmp_path, monkeypatch
):
    """The loop itself, with variables packed as a TPU packs them."""
    cores = tpu._TwoCpuCores(tf.train.ClusterSpec({}))
    monkeypatch.setattr(tpu, "strategy", lambda *_: tf.distribute.TPUStrategy(cores))
    for command, flags in [
        ("run_pretraining", record_flags | {"output_dir": tmp_path}),
        ("predict", {"model_dir": trained, "text": "a"}),
    ]:
        with pytest.raises(tf.errors.OpError, match=r"No OpKernel was registered .* 'TPU"):
            run(command, use_tpu=True, **flags)


@pytest.mark.slow
def test_a_dry_run_fails_where_only_a_tpu_would(trained, monkeypatch):
    def in_a_lambda(runner, iterator, _):
        return tf.function(lambda: runner._one_step(iterator), autograph=False)()

    monkeypatch.setattr(steps.Evaluation, "_steps", in_a_lambda)
    with pytest.raises(ValueError, match="not a valid root scope name"):
        run("predict", model_dir=trained, text="a", tpu_dry_run=True)
