"""Convert models from and to scikit-learn's trees."""
