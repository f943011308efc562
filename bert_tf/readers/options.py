"""Where the examples are, and how their files are laid out."""

import codecs
from typing import Any

from bert_tf.errors import UserError
from bert_tf.options import Options, option
from bert_tf.readers import glue
from bert_tf.readers.sources import Source


def encoding_option() -> Any:
    return option(None, "The files' encoding. Detected by default.", check=_check_encoding)


def _check_encoding(encoding: str) -> None:
    try:
        codecs.lookup(encoding)
    except LookupError:
        raise UserError(
            f"--encoding={encoding} is unknown. Use a name such as utf-8, gb18030 or cp1252."
        ) from None


class PublicTaskOptions(Options):
    """Public task"""

    task_name: str | None = option(
        None,
        f"Sets the labels and the files' layout: {', '.join(glue.TASKS)}.",
        check=glue.task_named,
    )


class DevOptions(PublicTaskOptions):
    """Data to compare the export with the run on"""

    data_dir: str | None = option(
        None, "A folder with the files of --task_name, or with train, dev and test.", exists=True
    )
    xnli_language: str = option("zh", "The language of --task_name=xnli.")
    dev_file: str | Source | None = option(None, "Labelled examples to evaluate on.", exists=True)


class FileOptions(DevOptions):
    """Data files"""

    train_file: str | Source | None = option(
        None, "TSV, CSV, JSON Lines, xlsx, Parquet, or a folder per class.", exists=True
    )
    test_file: str | Source | None = option(None, "Examples to predict.", exists=True)
    dev_fraction: float = option(
        0.0, "With no dev file, hold out this share of each class.", minimum=0, maximum=0.9
    )


class TableOptions(Options):
    """Columns (usual names such as text, sentence1 and label need no flags)"""

    text_column: str | None = option(
        None, "The text's column: a name, a dotted name such as data.text, or a 0-based number."
    )
    pair_column: str | None = option(None, "The second text's column; 'none' to ignore it.")
    label_column: str | None = option(
        None, "The label's column; or one for each label or level, comma-separated."
    )
    number_columns: list[str] | None = option(
        None, "Columns of numbers, for a --head that reads them beside the text."
    )
    header: bool = option(True, "Whether the table has a row of column names.")
    column_separator: str | None = option(
        None,
        "One character, 'tab', 'space' (splits at the first one only) or 'none' (a text per "
        "line). Found from the file by default.",
    )
    encoding: str | None = encoding_option()
    skip_labels: list[str] | None = option(
        None, "Leave out rows with these labels, such as - or -1; 'empty' for rows with none."
    )
    keep_columns: list[str] | None = option(
        None, "Columns to write beside the answers: names, 0-based numbers, or 'all'."
    )
    offsets: str | None = option(
        None,
        "How a tagger's file counts its entities' offsets; 'inclusive' is characters with the end "
        "included. Found from the entities' own texts by default.",
        choices=("characters", "inclusive", "utf16", "utf16_inclusive", "utf8", "utf8_inclusive"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("skip_labels", "keep_columns", "number_columns"):
            value = getattr(self, name)
            if isinstance(value, str):  # A program may give a list as the flag is typed.
                object.__setattr__(self, name, value.split(","))
        separator = self.column_separator or ","
        if len(separator) > 1 and separator not in ("tab", "space", "none"):
            raise UserError(
                f"--column_separator={separator} must be one character, tab, space or none."
            )
