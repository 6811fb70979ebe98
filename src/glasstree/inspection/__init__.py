"""Facts about a fitted model: rules, contributions, counterfactuals, importances and split candidates."""
