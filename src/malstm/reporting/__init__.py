"""HTML templates, text tables and value formatting."""
