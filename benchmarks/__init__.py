"""Measurements of learning, speed and durability. `docs/benchmarks.md` has the commands."""
