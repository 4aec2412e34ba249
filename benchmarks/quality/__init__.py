"""The benchmark of real jobs."""
