"""Levels, the storage of tensors in them, and conversions between layouts."""
