"""Tree plots. A tree is laid out once as a ``Scene`` of shapes, which SVG and Matplotlib both render."""
