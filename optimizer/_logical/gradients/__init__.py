"""Differentiation, as a pass over the logical DAG."""
