"""The location of on-disk caches."""

import os
from pathlib import Path


def get_cache_directory(purpose: str) -> Path:
    """Return subdirectory `purpose` of $MALSTM_CACHE or the user's cache. It is not created."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("MALSTM_CACHE") or user_cache_path("malstm")) / purpose
