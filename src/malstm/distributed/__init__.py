"""Task execution on Dask."""
