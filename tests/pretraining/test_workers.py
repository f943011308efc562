"""The pool of processes that makes records."""

import gc
import os

from bert_tf.pretraining.corpus.workers import pool_of


class Fragile:
    """Like a function that an earlier run traced, it can be freed only in its own process."""

    def __init__(self):
        self.owner = os.getpid()
        self.cycle = self

    def __del__(self):
        if os.getpid() != self.owner:
            os._exit(1)


class Collector:
    def collect(self, number):
        gc.collect()
        return number


def test_workers_leave_the_garbage_of_their_parent_alone():
    gc.disable()
    try:
        Fragile()
        with pool_of(Collector(), 2) as in_parallel:
            assert list(in_parallel("collect", range(4))) == [0, 1, 2, 3]
    finally:
        gc.enable()
    assert gc.get_freeze_count() == 0
