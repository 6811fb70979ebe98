"""The tree grower. ``buffers`` defines its data, and ``grower.run_grower_steps`` is its entry point."""
