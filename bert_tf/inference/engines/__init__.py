"""The networks: Keras, a SavedModel, ONNX Runtime and OpenVINO; and the conversion to ONNX.

Of all of `inference`, only these import TensorFlow or Keras: `keras_model`, `pretraining_heads`,
`saved_model`, `conversion` and `bert_graph`.
"""
