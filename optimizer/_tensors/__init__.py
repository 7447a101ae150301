"""Tensors in memory: reading users' arrays, converting between layouts, and handing results back."""
