"""Benchmarks of the real process, on loopback. Run them with ``make bench``."""
