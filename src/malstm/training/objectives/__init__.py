"""One training objective for each label type: its split, loss, validation metric and threshold."""
