"""Run the app and drive its page, for the tests, the benchmarks and the README's animation."""
