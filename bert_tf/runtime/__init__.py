"""Devices, and the ways to run a step on them.

The folders `tensorflow` and `jax` each have a `devices.py` with `connect`, and a `steps.py` with
`counter`, `Training` and `Evaluation`. Other packages reach them through `devices.connect`.
"""
