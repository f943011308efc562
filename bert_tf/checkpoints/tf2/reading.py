"""Tells, from the names of a Keras 2 model's variables, which library built it."""

from bert_tf.checkpoints.huggingface import reading as huggingface
from bert_tf.checkpoints.huggingface import stores
from bert_tf.checkpoints.locate import Location
from bert_tf.checkpoints.saved_weights import FormatContents
from bert_tf.checkpoints.tensors import Readers
from bert_tf.checkpoints.tf1.bundle import Bundle
from bert_tf.checkpoints.tf1.graphs import StoredGraph
from bert_tf.checkpoints.tf2 import garden, h5_files, keras_berts
from bert_tf.checkpoints.tf2.object_checkpoints import ObjectCheckpoint
from bert_tf.errors import UserError


def read_h5(location: Location) -> FormatContents:
    variables = h5_files.read(location.path)
    if keras_berts.holds(variables):
        return keras_berts.read(location, variables, h5_files.layers(location.path))
    return _read(location, variables)


def read_objects(
    location: Location, bundle: Bundle, graph: StoredGraph | None = None
) -> FormatContents:
    """A checkpoint, or the variables of a SavedModel with its `graph`."""
    objects = ObjectCheckpoint(bundle)
    return _read(location, objects.variables(), objects, graph)


def _read(
    location: Location,
    variables: Readers,
    objects: ObjectCheckpoint | None = None,
    graph: StoredGraph | None = None,
) -> FormatContents:
    if garden.holds(variables):
        return garden.read(location, variables, objects, graph)
    if any("_._0/" in name for name in variables):
        model = huggingface.Model.at(location, stores.from_keras(variables))
        return huggingface.contents_of(model)
    if keras_berts.holds(variables):
        raise UserError(
            f"{location.path} does not keep the order of the layers of bert4keras or keras-bert. "
            "Load it there, and save it with model.save_weights('model.h5')."
        )
    found = f"Its variables look like {min(variables)}." if variables else "It has no weights."
    raise UserError(
        f"{location.path} was saved by TensorFlow 2, but holds no BERT of the Model Garden, "
        f"transformers, bert4keras or keras-bert. {found} Name the model that it was made from."
    )
