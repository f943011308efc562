import dataclasses
import types

from bert_tf.checkpoints.fingerprints import digest
from bert_tf.checkpoints.metadata import Metadata, RunRecord
from bert_tf.pretraining.stream_position import StreamPosition, sizes_of
from tests.support import MICRO

RECORDS, OTHERS = (
    digest([sizes_of([str(MICRO / f"{n}.tfrecord")])]) for n in ("records", "records_wwm")
)


def at(step, place=None, record=None):
    record = RunRecord(stream=dataclasses.asdict(place)) if place else record
    return types.SimpleNamespace(step=step, metadata=Metadata(run=record))


def test_a_run_keeps_its_place_until_its_records_or_batches_change():
    place = StreamPosition.of(at(0), RECORDS, 32)
    assert StreamPosition.of(at(900, place), RECORDS, 32) == place
    assert StreamPosition.of(at(900, place), RECORDS, 8).since == 900
    moved = StreamPosition.of(at(900, place), OTHERS, 32)
    assert StreamPosition.of(at(950, moved), OTHERS, 32).since == 900


def test_a_run_of_the_first_release_keeps_its_order_however_often_it_resumes():
    place = StreamPosition.of(at(5, record=RunRecord()), RECORDS)
    assert (place.since, place.shuffles_singly) == (0, True)
    assert StreamPosition.of(at(9, place), RECORDS) == place


def test_a_run_of_the_original_has_no_place_to_read_its_way_to():
    assert StreamPosition.of(at(500_000), RECORDS).since == 500_000
