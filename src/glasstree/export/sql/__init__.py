"""Export a model as one SQL ``SELECT`` statement."""
