"""Benchmarks that produce the measurements in the docs."""
