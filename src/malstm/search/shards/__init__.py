"""Embedding and searching a directory of Parquet shards, on one machine or many.

Each shard's result is written whole, with a stamp of the shard and the job. A shard whose result
bears the right stamp is not done again.
"""

from malstm.search.shards.embedding import embed_shards
from malstm.search.shards.searching import search_shards

__all__ = ["embed_shards", "search_shards"]
