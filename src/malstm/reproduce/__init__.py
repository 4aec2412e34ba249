"""The tables and figures of the paper, and the models that exist only for comparison."""
