"""Where a pre-training run is in its records. Its folder stores this beside the step."""

import concurrent.futures
import dataclasses
from collections.abc import Sequence
from typing import Self

from bert_tf import storage
from bert_tf.checkpoints.fingerprints import digest
from bert_tf.training.run import Run

_ASKED_AT_ONCE = 32  # A bucket is slow to answer for each file.


def sizes_of(paths: Sequence[str]) -> list[int]:
    with concurrent.futures.ThreadPoolExecutor(_ASKED_AT_ONCE) as pool:
        return list(pool.map(storage.size, paths))


@dataclasses.dataclass(frozen=True)
class StreamPosition:
    records: str  # A fingerprint of the files' sizes, and of how a step takes from them.
    since: int  # The step at which the run began on these records.
    shuffles_singly: bool = False

    @classmethod
    def of(cls, run: Run, sizes: str, *settings: object) -> Self:
        """Other records, or other `settings`, have no place to go on from, so they start anew."""
        records = digest([repr((sizes, *settings)).encode()])
        record = run.metadata.run
        if record and not record.stream:  # Release 1 began the run, and stored no position.
            return cls(records, 0, shuffles_singly=True)
        stored = cls(**record.stream) if record and record.stream else None
        if stored and stored.records == records and stored.since <= run.step:
            return stored
        return cls(records, run.step)
