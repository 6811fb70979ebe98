"""Edit a tree by hand, or refit it to other rows. Only ``web/`` needs the ``service`` extra."""
