"""`bert-tf COMMAND`: finds the command's module, parses its flags, and reports failure."""

import importlib
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from types import ModuleType

import bert_tf
from bert_tf.commands import buckets, console, flags
from bert_tf.commands.inputs import inputs_of
from bert_tf.errors import Interrupted, UserError, exit_status
from bert_tf.inference.engines import runtimes
from bert_tf.runtime.options import choose_backend

_TRAINING = "init_checkpoint train_file dev_file output_dir recipe learning_rate num_train_epochs"
# By job, each command with the flags that its `--help` shows. `--helpfull` shows all.
JOBS = {
    "Train on labelled data": {
        "train": "train_file output_dir dev_file test_file init_checkpoint task none_label "
        "unlabelled_file time_budget",
        "run_classifier": f"{_TRAINING} test_file max_seq_length label_type",
        "run_tagger": f"{_TRAINING} test_file",
        "run_squad": _TRAINING.replace("dev_file", "predict_file"),
        "augment": "train_file output_file synonyms_file replace_by_model translate_command",
        "compare": "dev_file max_score_drop",
    },
    "Use a trained model": {
        "predict": "model_dir text input_file output_file keep_columns explain engine",
        "serve": "model_dir index_dir port grpc_port host",
        "export": "model_dir export_dir format quantize calibration_file dev_file",
    },
    "Search and vectors": {
        "search": "input_file id_column index_dir query top_k add_file remove reranker keywords "
        "init_checkpoint",
        "run_embedder": "train_file dev_file dev_fraction output_dir init_checkpoint "
        "recipe hard_negatives learning_rate num_train_epochs",
        "extract_features": "init_checkpoint input_file output_file layers pooling",
    },
    "Look inside a model": {
        "fill_mask": "init_checkpoint text",
        "show_attention": "init_checkpoint text output_file",
    },
    "Pre-train": {
        "pretrain": "input_file output_dir size init_checkpoint time_budget num_train_steps "
        "train_file dev_file text_column",
        "build_vocab": "input_file output_file vocab_size",
        "create_pretraining_data": "input_file output_file vocab_file max_seq_length",
        "run_pretraining": "input_file output_dir init_checkpoint bert_config_file do_train "
        "do_eval eval_file recipe time_budget num_train_steps num_warmup_steps",
        "check_device": "use_tpu precision",
    },
}
COMMANDS = {name: common.split() for job in JOBS.values() for name, common in job.items()}
_SEPARATE = {"jieba", "pyarrow"}  # The slim install can do with just one of these more.


def main(command: str | None = None) -> None:
    """The entry point of `bert-tf`, and with a `command` that of a script."""
    console.set_up()
    try:
        sys.exit(run([command, *sys.argv[1:]] if command else sys.argv[1:]))
    except Exception as error:
        traceback.print_exc()
        sys.last_value = error
        sys.exit(exit_status(error))


def run(arguments: Sequence[str]) -> int:
    """Runs a command line and returns its exit status."""
    name = arguments[0].removesuffix(".py") if arguments else "--help"
    try:
        if "--version" in arguments:
            print(f"bert-tf {bert_tf.__version__}")
        elif name in flags.HELP:
            print(_overview())
        elif name not in COMMANDS:
            raise UserError(f"{name} is not a command. Use one of {', '.join(COMMANDS)}.")
        elif flags.HELP & set(arguments):
            print(_help(name, in_full=flags.FULL_HELP in arguments))
        else:
            execute(name, arguments[1:])
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (UserError, OSError) as error:
        return _failed(error)
    except KeyboardInterrupt as stop:
        print(str(stop) or "Interrupted.", file=sys.stderr)
        return 128 + (stop.signal_number if isinstance(stop, Interrupted) else signal.SIGINT)
    except Exception as error:
        line = _what_to_install(error)
        explained = UserError(line) if line else buckets.explained(error)
        if not explained:
            raise
        return _failed(explained)
    return 0


def _what_to_install(error: Exception) -> str | None:
    """With TensorFlow the install is whole, and what is missing is the fault of a user's code."""
    if not isinstance(error, ModuleNotFoundError) or runtimes.is_installed("tensorflow"):
        return None
    library = str(error.name).partition(".")[0]
    missing = f"This needs the package {library}, which is not installed."
    if library in _SEPARATE:
        return f"{missing} Run: pip install {library}"
    return (
        f"{missing} The slim install only answers with ONNX exports. For all else, run "
        "`pip install .` in bert-tf's source folder."
    )


def _failed(error: Exception) -> int:
    print(f"Error: {error}", file=sys.stderr)
    sys.last_value = error  # As after a traceback. The runtime then waits for no other host.
    return exit_status(error)


def execute(command: str, arguments: Sequence[str]) -> None:
    module = _module(command)
    parsed = flags.parse(module.GROUPS, arguments)
    output_file = parsed.typed.get("output_file")
    if output_file:
        inputs_of(parsed.typed).require_apart(output_file)
    choose_backend(parsed.typed.get("backend"))
    module.run(parsed)


def _help(command: str, in_full: bool) -> str:
    module = _module(command)
    idle = getattr(module, "IDLE_FLAGS", ())
    listed = flags.describe(module.GROUPS, COMMANDS[command], idle, in_full)
    return f"{str(module.__doc__).strip()}\n{listed}"


def _overview() -> str:
    lines = ["Usage: bert-tf COMMAND [FLAGS]"]
    for job, commands in JOBS.items():
        lines += ["", f"{job}:"]
        for command in commands:
            summary = str(_module(command).__doc__).splitlines()[0]
            lines += flags.wrapped(summary, f"  {command:25}")
    lines += ["", "To start: bert-tf train --train_file=train.csv --output_dir=run"]
    return "\n".join([*lines, "For a command's flags: bert-tf COMMAND --help"])


def _module(command: str) -> ModuleType:
    return importlib.import_module(f"bert_tf.commands.{command}")
