import importlib
import json
import re
import subprocess
import sys

import pytest

import bert_tf
from bert_tf.commands import flags, main
from tests.support import MICRO, ROOT, environment, run_process, without_times

WITHOUT_TENSORFLOW = """
import contextlib, io, json, sys
from bert_tf.commands import main
for arguments in json.load(sys.stdin):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        with contextlib.redirect_stderr(io.StringIO()) as err:
            status = main.run(arguments)
    status = 99 if "tensorflow" in sys.modules else status
    print(json.dumps([status, out.getvalue(), err.getvalue()]))
"""
WRONG = {
    "--learning_rat=1": "Did you mean: learning_rate",
    "--train_batch_size=0": "must be at least 1",
    "--do_train true": "'true' is not a flag",
    "--output_dir=x --alsologtostderr": "nothing to do",
    "--do_train": "--output_dir is required",
    "--test_file=gone.csv": "--test_file=gone.csv: no such file",
    "--do_eval --task_name=imdb": "is not one of cola",
    "--do_eval --init_checkpoint=gone/bert_model.ckpt": "no such checkpoint",
    f"--do_eval --task_name=mnli --data_dir={MICRO}": "dev_matched.tsv",
}


@pytest.fixture(scope="module")
def answers():
    """By command line, its status, output and errors. The status is 99 once TensorFlow loads."""
    lines = [f"{command} --help" for command in main.COMMANDS]
    lines += [f"run_classifier {arguments}" for arguments in WRONG]
    output = subprocess.check_output(
        [sys.executable, "-c", WITHOUT_TENSORFLOW],
        input=json.dumps([line.split() for line in lines]),
        env=environment(),
        text=True,
    )
    return dict(zip(lines, map(json.loads, output.splitlines()), strict=True))


@pytest.mark.parametrize("command", main.COMMANDS)
def test_each_command_has_a_script_and_answers_help_without_tensorflow(command, answers):
    (script,) = [*ROOT.glob(f"{command}.py"), *ROOT.glob(f"tools/{command}.py")]
    assert f'main("{command}")' in script.read_text()
    status, output, _ = answers[f"{command} --help"]
    assert status == 0
    assert f"bert-tf {command} " in output
    assert "logtostderr" not in output


def test_help_is_grouped(capsys):
    main.run(["run_classifier", "--helpfull"])
    assert "Training:\n  --train_batch_size  (default: 32)" in capsys.readouterr().out
    main.run(["--help"])
    assert "\nUse a trained model:\n  predict  " in capsys.readouterr().out


@pytest.mark.parametrize(("command", "common"), main.COMMANDS.items())
def test_help_shows_each_flag_once_and_the_common_ones_first(command, common, capsys):
    main.run([command, "--help"])
    assert (
        re.findall(r"^  --(\w+)", capsys.readouterr().out.split("Common flags:")[1], re.M) == common
    )
    main.run([command, "--helpfull"])
    text = capsys.readouterr().out.split("Common flags:")[1]
    shown, headings = (re.findall(line, text, re.M) for line in (r"^  --(\w+)", r"^\S.*"))
    assert len(headings) == len(set(headings))
    assert shown[: len(common)] == common
    module = importlib.import_module(f"bert_tf.commands.{command}")
    acting = flags.names_in(module.GROUPS) - set(getattr(module, "IDLE_FLAGS", ()))
    assert sorted(shown) == sorted(acting)


@pytest.mark.parametrize(("arguments", "message"), WRONG.items())
def test_a_wrong_command_line_is_answered_without_tensorflow(arguments, message, answers):
    status, _, errors = answers[f"run_classifier {arguments}"]
    assert (status, errors.count("\n")) == (1, 1)
    assert message in errors


def test_the_terminal_shows_only_our_messages(colour_flags, tmp_path):
    flags = colour_flags | {"num_train_epochs": 1, "output_dir": "run"}
    result = run_process("run_classifier", cwd=tmp_path, **flags)
    assert result.returncode == 0, result.stderr
    ours = (str(tmp_path.parent), "train:", "dev:", "Loading", "Training", "Step", "Wrote", "eval_")
    ours += ("Warning: This run makes only 9 updates", "Running on the CPU.")
    ours += ("  bert-tf run_classifier --output_dir=",)
    output, _, closing = without_times(result.stdout + result.stderr).partition("Done.\n")
    lines = [line for line in output.splitlines() if "To try the report's advice" not in line]
    verdict, model, report, following = closing.splitlines()
    assert verdict.startswith("  Result: The model labels")
    assert (model, report.partition(",")[0]) == ("  Model:  run", "  Report: run/report.html")
    assert following == "  Next:   bert-tf predict --model_dir=run --input_file=YOUR_ROWS"
    assert not [line for line in lines if line.startswith("Step") and "eval_" in line]
    assert [
        line for line in lines if not line.startswith((*ours, "global_step", "loss", "Accuracy on"))
    ] == []
    assert any("9 of 9 steps" in line for line in lines)


@pytest.mark.parametrize("line", [["--version"], ["train", "--version"]])
def test_the_version_is_printed(line, capsys):
    assert main.run(line) == 0
    assert capsys.readouterr().out == f"bert-tf {bert_tf.__version__}\n"
