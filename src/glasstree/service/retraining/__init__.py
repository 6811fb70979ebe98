"""Train a challenger model on the stored labels, and promote it if it outperforms the champion."""
