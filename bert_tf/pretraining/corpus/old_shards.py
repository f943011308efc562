"""Records are found by a glob, which would also find the shards of an earlier run."""

import contextlib
import os
import re
from collections.abc import Iterator

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.outputs import Inputs, SharedFolder
from bert_tf.pretraining.corpus.options import ShardOptions


@contextlib.contextmanager
def replacing(shards: ShardOptions, inputs: Inputs) -> Iterator[None]:
    """Ours go once the new records are whole. Anyone else's stop the command before it starts."""
    for path in shards.paths:
        inputs.require_apart(path)
    if shards.output_eval_file:
        inputs.require_apart(shards.output_eval_file, "output_eval_file")
        if storage.real_path(shards.output_eval_file) in map(storage.real_path, shards.paths):
            raise UserError("--output_eval_file is also in --output_file. Name another file.")
    if not shards.num_shards and len(shards.paths) > 1:
        yield
        return
    parent, stem = os.path.split(shards.output_file.strip())
    folder = SharedFolder(parent or ".", inputs)
    new = list(map(os.path.basename, shards.paths))
    of_this_name = re.compile(re.escape(stem) + r"(-\d{5}-of-\d{5})?")
    old = [name for name in storage.names_in(folder.path) if of_this_name.fullmatch(name)]
    old = [name for name in old if name not in new]
    for name in old:
        if not folder.is_free(name):
            raise UserError(
                f"{folder.path_of(name)} would be found by the same glob as the new records. "
                "Remove the earlier records, or give another --output_file."
            )
    yield
    folder.own(new)
    for name in old:
        folder.remove(name)
