"""Training: one loop, one objective for each label type, and the recipes that use them."""
