"""keras-nlp's backbones and presets."""
