"""Models of TensorFlow 2 and Keras 2: the Model Garden, TF Hub, bert4keras and keras-bert."""
