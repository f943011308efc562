"""Judges pre-training by fine-tuning on labelled rows, with `train`. It is not a command itself."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from bert_tf import storage
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.commands import fine_tuning, train
from bert_tf.commands.flags import Flags, names_in
from bert_tf.commands.unused import refuse_typed
from bert_tf.errors import UserError
from bert_tf.options import Options, option
from bert_tf.outputs import Folder
from bert_tf.pretraining.corpus.options import CorpusOptions
from bert_tf.readers import column_names
from bert_tf.readers.options import TableOptions
from bert_tf.readers.sources import Content, open_source
from bert_tf.readers.texts import peek_at_columns
from bert_tf.runtime.devices import Devices
from bert_tf.runtime.options import DeviceOptions
from bert_tf.training.options import ENDLESS

if TYPE_CHECKING:
    from bert_tf.reports.gain import Gain

_DEV_FRACTION = 0.3  # More than for training alone, since a small gain shows only on many rows.
_MOST_DEV_ROWS = 5000
_FEWEST_ROWS = 20
_LAST_STEP_ONLY = {
    "eval_steps": ENDLESS,
    "keep_checkpoint_max": 1,
}  # The scored rows choose nothing.


class JudgingOptions(Options):
    """Did it help?"""

    train_file: str | None = option(
        None, "Labelled rows, to fine-tune on before and after pre-training.", exists=True
    )
    dev_file: str | None = option(None, "Labelled rows to score those models on.", exists=True)
    dev_fraction: float | None = option(
        None, "Without --dev_file, the share to score: 0.3 by default.", minimum=0.001, maximum=0.9
    )
    num_seeds: int = option(3, "Fine-tuning runs on each side.", minimum=2, maximum=100)


class Runs(NamedTuple):
    """Fine-tuned models that differ only in their seeds. Their scores are in their folders."""

    folders: Sequence[str]

    def gain_over(self, before: "Runs") -> "Gain":
        from bert_tf.reports.gain import between_folders

        return between_folders(before.folders, self.folders)


class Labelled(NamedTuple):
    flags: Mapping[str, Any]  # Of `train`.
    seeds: int
    fingerprint: str

    @classmethod
    def among(cls, flags: Flags) -> tuple["Labelled | None", dict[str, Any]]:
        """Reads and checks the labelled rows. Also gives the typed flags that are not theirs."""
        from bert_tf.checkpoints.fingerprints import digest, digest_of  # They load TensorFlow.
        from bert_tf.fine_tuning.reading import read_texts

        own = names_in([JudgingOptions, train.TaskChoice, TableOptions])
        own -= {"encoding", "text_column"}
        options = flags[JudgingOptions]
        if not options.train_file:
            refuse_typed(flags, own, "is for the labelled rows of --train_file")
            return None, dict(flags.typed)
        if storage.is_stream(options.train_file) or options.train_file == "-":
            raise UserError("--train_file is read several times. Give a file, not a pipe.")

        rest = {name: value for name, value in flags.typed.items() if name not in own}
        taken = (own | names_in([DeviceOptions]) | {"encoding", "text_column"}) - {"num_seeds"}
        values = {name: value for name, value in flags.typed.items() if name in taken}
        if "text_column" in values:  # It is for each of the two files that has such a column.
            table = TableOptions(values["text_column"], encoding=values.get("encoding"))
            if not _has_text_column(CorpusOptions.pick(rest).paths[0], table):
                del rest["text_column"]
            elif not _has_text_column(options.train_file, table):
                del values["text_column"]

        command, resolved = train.resolve(Flags(train.GROUPS, {**values, "output_dir": "."}))
        wanted = command.build_options(resolved, ())
        examples = read_texts(wanted, wanted.task, {}, "drop --train_file")
        rows = len(examples["train"])
        if not options.dev_file:
            if rows < _FEWEST_ROWS:
                raise UserError(
                    f"{options.train_file} has {rows} rows, too few to train on and to score. "
                    f"Give {_FEWEST_ROWS} at least, or a --dev_file."
                )
            values.setdefault("dev_fraction", min(_DEV_FRACTION, _MOST_DEV_ROWS / rows))
        about = sorted(item for item in values.items() if not item[0].endswith("_file"))
        fingerprint = digest([repr((about, [*map(digest_of, examples.values())])).encode()])
        return cls(values, options.num_seeds, fingerprint), rest

    def scores(self, side: str, model: Mapping[str, Any], folder: Folder, devices: Devices) -> Runs:
        """Other rows or another model get new folders, and runs that are finished are kept."""
        from bert_tf.checkpoints.fingerprints import digest
        from bert_tf.checkpoints.folder import open_weights

        weights = open_weights(ModelOptions.pick(model))
        pieces = weights.require_tokenizer().vocabulary.pieces
        about = self.fingerprint, weights.fingerprint, weights.config, pieces
        key = digest([repr(about).encode()])[:8]
        folders = []
        for seed in range(1, self.seeds + 1):
            name = f"fine_tuned/{side}-{key}-seed{seed}"
            if devices.writes:
                folder.claim_nested(name)
            folders.append(folder.path_of(name))
            own = {"seed": seed, "output_dir": folders[-1], **_LAST_STEP_ONLY}
            fine_tuning.run(*train.resolve(Flags(train.GROUPS, {**self.flags, **model, **own})))
        return Runs(folders)


def _has_text_column(path: str, table: TableOptions) -> bool:
    with open_source(path) as source:
        if source.content is Content.FOLDER:
            return False
        names = peek_at_columns(source, table, ())
    is_table = len(names) > 1 and source.format in ("csv", "tsv", "xlsx")
    is_by_number = is_table and str(table.text_column).isdecimal()
    return is_by_number or column_names.name_of(table.text_column, names) in names
