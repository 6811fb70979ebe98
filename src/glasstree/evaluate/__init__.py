"""Model evaluation: data splitters, metrics, confidence intervals, threshold selection and reports."""
