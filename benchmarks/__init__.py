"""Speed, memory and load, beside baselines in the same run: `python -m benchmarks --help`."""
