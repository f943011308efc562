import concurrent.futures
import threading
import time

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from bert_tf.inference.signatures import TEXTS, Signature
from bert_tf.server.batcher import BATCH, SHORT, Batcher

BATCHER = Batcher()


class Lengths:
    """Answers with each text's length. A text that starts with `hold` stays until it is let go."""

    def __init__(self):
        self.batches, self.holding, self.go = [], threading.Event(), threading.Event()
        self.signature = Signature({"text": TEXTS}, self.run)

    def run(self, inputs):
        texts = list(inputs["text"])
        if texts[0].startswith(b"hold"):
            self.holding.set()
            assert self.go.wait(60)
        if b"bad" in texts:
            raise ValueError("bad")
        self.batches.append(texts)
        return {"length": np.array(list(map(len, texts)))}

    def ask(self, *texts):
        return BATCHER.run(self.signature, {"text": np.array(texts, object)})["length"].tolist()


def behind_a_held_request(model, clients, texts):
    clients.submit(model.ask, b"hold")
    assert model.holding.wait(60)
    asked = [clients.submit(model.ask, text, text * 2) for text in texts]
    while BATCHER.waiting < len(texts):
        time.sleep(0.001)
    model.go.set()
    return asked


def test_requests_that_wait_run_as_one_batch_and_get_their_own_rows():
    model, texts = Lengths(), [b"a" * n for n in range(1, 9)]
    with concurrent.futures.ThreadPoolExecutor(9) as clients:
        asked = behind_a_held_request(model, clients, texts)
    assert [future.result() for future in asked] == [[n, 2 * n] for n in range(1, 9)]
    assert list(map(len, model.batches)) == [1, 16]


def test_a_bad_request_fails_alone():
    with concurrent.futures.ThreadPoolExecutor(4) as clients:
        first, bad, last = behind_a_held_request(Lengths(), clients, [b"a", b"bad", b"cc"])
    assert (first.result(), last.result()) == ([1, 2], [2, 4])
    with pytest.raises(ValueError, match="bad"):
        bad.result()


@pytest.mark.parametrize(("held", "passing"), [(SHORT, 5), (BATCH, 5), (BATCH, SHORT)])
def test_a_shorter_request_passes_a_longer_one(held, passing):
    model = Lengths()
    with concurrent.futures.ThreadPoolExecutor(1) as clients:
        long = clients.submit(model.ask, b"hold" + b" " * held)
        assert model.holding.wait(60)
        assert (model.ask(b"a" * passing), long.done()) == ([passing], False)
        model.go.set()
    assert long.result() == [held + 4]


@hypothesis.settings(max_examples=40)
@hypothesis.given(st.lists(st.integers(0, 2 * BATCH), min_size=1, max_size=12))
def test_any_request_keeps_its_order_in_batches_of_a_bounded_size(lengths):
    model = Lengths()
    assert model.ask(*(b"a" * n for n in lengths)) == lengths
    assert all(len(batch) == 1 or sum(map(len, batch)) <= BATCH for batch in model.batches)
