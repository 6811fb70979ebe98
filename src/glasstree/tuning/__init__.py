"""Choose hyperparameters by validation: the self-tuning tree, and grid search."""
