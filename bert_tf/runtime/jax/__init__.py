"""Devices and steps through JAX. They work where TensorFlow is not installed."""
