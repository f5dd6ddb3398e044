"""The acting halves of the built-in policies, in NumPy.

Nothing here imports TensorFlow, so a worker process that only acts starts quickly and stays small.
"""
