"""What acts: the actors, and the arithmetic of the layers, which Keras trains too.

Nothing here imports TensorFlow, so a worker process that only acts starts quickly and stays small.
"""
