"""Subscripts, text and lazy arrays, each turned into the logical DAG. It sees shapes and types, never entries."""
