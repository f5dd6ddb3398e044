"""Keras layers, each with a NumPy twin that acts from a copy of its weights."""
