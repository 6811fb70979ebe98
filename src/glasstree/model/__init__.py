"""The fitted model as plain data: the tree, its conditions, prediction and serialization."""
