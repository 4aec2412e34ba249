"""Finding, reading and splitting documents, and keeping their passages in an index."""
