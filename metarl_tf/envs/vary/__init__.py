"""`VaryAttributes`: paths to attributes, how each is drawn, and edits to MuJoCo models."""
