"""A user's own images with their labels: folders, parquet shards and arrays."""
