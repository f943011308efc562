import json

import numpy as np
import pytest

import bert_tf
from tests.support import copy_model, run


@pytest.mark.slow
@pytest.mark.parametrize(("quantize", "tolerance"), [(None, 1e-5), ("int8", 0.05)])
def test_the_exact_gelu_of_hugging_faces_models_exports(tmp_path, quantize, tolerance):
    folder = copy_model("pretrained", tmp_path / "model")
    config = json.loads((folder / "bert_config.json").read_text())
    (folder / "bert_config.json").write_text(json.dumps(config | {"hidden_act": "gelu_erf"}))
    flags = {"format": "onnx", "quantize": quantize, "embedding_only": True, "max_seq_length": 24}
    run("export", model_dir=folder, export_dir=tmp_path / "onnx", **flags)
    texts = ["Ada lifted the red kettle.", "the old ladder"]
    found = np.array([row["embedding"] for row in bert_tf.load(tmp_path / "onnx").predict(texts)])
    found /= np.linalg.norm(found, axis=1, keepdims=True)
    np.testing.assert_allclose(found, bert_tf.embed(texts, folder), atol=tolerance)
