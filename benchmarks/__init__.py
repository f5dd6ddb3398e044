"""Measurements of speed, learning and durability. `docs/benchmarks.md` has the commands."""
