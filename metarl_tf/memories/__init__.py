"""The layers that carry a policy's state from one step to the next."""
