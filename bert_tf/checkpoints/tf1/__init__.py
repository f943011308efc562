"""Google's formats: TensorFlow 1 checkpoints, graphs and the heads of forks."""
