"""Speed and memory beside the peers. Run `python -m tools.benchmarks --help`."""
