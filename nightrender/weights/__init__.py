"""Weights files: architecture configs, serialization and migrations. Nothing here imports torch."""
