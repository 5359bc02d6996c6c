"""A run on disk: its folder, identity and lineage, and the migration of earlier releases' runs."""
