"""Files on disk: atomic writes, the cache, YAML and tables."""
