"""Learn one tree from fixed hyperparameters: grow it, prune it and smooth it."""
