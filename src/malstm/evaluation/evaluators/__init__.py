"""One evaluator for each label type. Each computes that type's metrics and per-row errors."""
