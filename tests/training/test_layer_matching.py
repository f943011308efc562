import dataclasses

import numpy as np
import pytest
import tensorflow as tf

import bert_tf
from bert_tf import UserError
from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.model.config import BertConfig
from bert_tf.model.encoder import Encoder
from bert_tf.model.layout import unpacked
from bert_tf.training.recipes import layer_matching
from tests.support import run

FIRST, SECOND = [2, 11, 12, 3], [2, 13, 3]


def in_rows(rows=(FIRST, [*SECOND, 0])):
    ids = tf.constant(rows)
    mask = tf.cast(ids > 0, tf.int32)
    return unpacked({"input_ids": ids, "input_mask": mask, "segment_ids": ids * 0})


def distances(teacher, student, batch):
    outputs = student(batch, all_layers=True)
    return layer_matching.distances(teacher, outputs, batch).numpy()


def network(width, layers, heads):
    return Encoder(BertConfig(50, width, layers, heads, 16, initializer_range=0.3))


def test_a_model_is_at_no_distance_from_itself():
    teacher = network(8, 3, 2)
    np.testing.assert_allclose(distances(teacher, teacher, in_rows()), 0, atol=1e-6)


@pytest.mark.parametrize("shape", [(16, 2, 4), (8, 2, 1), (8, 5, 2)])
def test_a_windows_distance_does_not_depend_on_its_neighbours(shape):
    teacher, student = network(16, 4, 4), network(*shape)
    packed = {
        "input_ids": [FIRST + SECOND + [0]],
        "input_mask": [[1] * 4 + [2] * 3 + [0]],
        "segment_ids": [[0] * 8],
        "position_ids": [[0, 1, 2, 3, 0, 1, 2, 0]],
        "places": [[0, 1, 2, 3], [4, 5, 6, 0]],
        "is_real": [[1, 1, 1, 1], [1, 1, 1, 0]],
    }
    alone = distances(teacher, student, in_rows())
    assert alone.min() > 0.01
    together = distances(teacher, student, {name: tf.constant(v) for name, v in packed.items()})
    np.testing.assert_allclose(together, alone, atol=1e-5)


@pytest.mark.slow
def test_the_flag_draws_the_students_layers_to_the_teachers(
    trained, colour_flags, micro_tokenizer, tmp_path
):
    batch = in_rows([[3, *micro_tokenizer.encode("Hana lifted the red kettle."), 4]])
    flags = colour_flags | {"teacher": trained, "num_train_epochs": 5, "dev_file": None}
    teacher, found = bert_tf.load_encoder(trained), []
    for weight in (0, 10):
        run("run_classifier", output_dir=tmp_path / f"{weight}", distill_layers=weight, **flags)
        student = bert_tf.load_encoder(tmp_path / f"{weight}")
        found.append(distances(teacher, student, batch).mean())
    assert found[1] < found[0] / 2


def test_a_teacher_that_reads_other_tokens_is_refused(trained):
    student = open_weights(ModelOptions(init_checkpoint=str(trained)))
    for other in ({"do_lower_case": False}, {"strip_accents": False}):
        options = ModelOptions(init_checkpoint=str(trained), override_casing=True, **other)
        with pytest.raises(UserError, match="splits words unlike"):
            layer_matching.check(open_weights(options), student, 24)
    config = dataclasses.replace(student.config, max_position_embeddings=16)
    with pytest.raises(UserError, match="fewer than 24 tokens"):
        layer_matching.check(dataclasses.replace(student, config=config), student, 24)
