"""Render a model or its predictions: text, frames, CSV, plots and the interactive explorer."""
