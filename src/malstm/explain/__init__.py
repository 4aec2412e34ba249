"""Leave-one-out attribution for a pair of texts, and plots of a model."""
