import importlib
import re
import subprocess
import sys

import pytest

from bert_tf.commands import flags, main
from tests.support import MICRO, ROOT, environment, run_process

WITHOUT_TENSORFLOW = """
import sys
from bert_tf.commands import main
status = main.run(sys.argv[1:])
sys.exit(99 if "tensorflow" in sys.modules else status)
"""


def answer(*arguments):
    line = [sys.executable, "-c", WITHOUT_TENSORFLOW, *arguments]
    return subprocess.run(line, env=environment(), capture_output=True, text=True, check=False)


@pytest.mark.parametrize("command", main.COMMANDS)
def test_each_command_has_a_script_and_answers_help_without_tensorflow(command):
    (script,) = [*ROOT.glob(f"{command}.py"), *ROOT.glob(f"tools/{command}.py")]
    assert f'main("{command}")' in script.read_text()
    result = answer(command, "--help")
    assert result.returncode == 0
    assert f"bert-tf {command} " in result.stdout
    assert "logtostderr" not in result.stdout


def test_help_is_grouped(capsys):
    main.run(["run_classifier", "--help"])
    assert "Training:\n  --train_batch_size  (default: 32)" in capsys.readouterr().out
    main.run(["--help"])
    assert "\nUse a trained model:\n  predict  " in capsys.readouterr().out


@pytest.mark.parametrize(("command", "common"), main.COMMANDS.items())
def test_help_shows_each_flag_once_and_the_common_ones_first(command, common, capsys):
    main.run([command, "--help"])
    text = capsys.readouterr().out.split("Common flags:")[1]
    shown, headings = (re.findall(line, text, re.M) for line in (r"^  --(\w+)", r"^\S.*"))
    assert len(headings) == len(set(headings))
    assert shown[: len(common)] == common
    groups = importlib.import_module(f"bert_tf.commands.{command}").GROUPS
    assert sorted(shown) == sorted(flags.names_in(groups))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--learning_rat=1", "Did you mean: learning_rate"),
        ("--train_batch_size=0", "must be at least 1"),
        ("--do_train true", "'true' is not a flag"),
        ("--output_dir=x --alsologtostderr", "nothing to do"),
        ("--do_train", "--output_dir is required"),
        ("--test_file=gone.csv", "--test_file=gone.csv: no such file"),
        ("--do_eval --task_name=imdb", "is not one of cola"),
        ("--do_eval --init_checkpoint=gone/bert_model.ckpt", "no such checkpoint"),
        (f"--do_eval --task_name=mnli --data_dir={MICRO}", "dev_matched.tsv"),
    ],
)
def test_a_wrong_command_line_is_answered_without_tensorflow(arguments, message):
    result = answer("run_classifier", *arguments.split())
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert message in result.stderr


def test_the_terminal_shows_only_our_messages(colour_flags, tmp_path):
    flags = colour_flags | {"num_train_epochs": 1, "output_dir": "run"}
    result = run_process("run_classifier", cwd=tmp_path, **flags)
    assert result.returncode == 0, result.stderr
    ours = (str(tmp_path.parent), "train:", "dev:", "Loading", "Training", "Step", "Wrote", "eval_")
    ours += ("Warning: This run makes only 9 updates", "Running on the CPU.")
    ours += ("Underfitting. To try the report's advice:", "  bert-tf run_classifier --output_dir=")
    lines = (result.stdout + result.stderr).splitlines()
    assert [
        line for line in lines if not line.startswith((*ours, "global_step", "loss", "Accuracy on"))
    ] == []
    assert any("9/9" in line and "steps" in line for line in lines)
