"""The page that deduplicates, clusters and links uploaded tables. No state outlives a request."""
