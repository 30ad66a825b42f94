"""Benchmarks, and the script that builds the results page. Run them from a checkout."""
