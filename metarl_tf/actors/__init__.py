"""The actors, and the arithmetic of the layers, which serves both acting and training.

Nothing here imports TensorFlow, so a worker process that only acts starts quickly and stays small.
"""
