"""Devices and steps through TensorFlow."""
