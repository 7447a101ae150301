"""`einplan bench`: configs in, tables, JSON and charts out."""
