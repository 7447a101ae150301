"""Names along axes: their numberings, and the one rule by which operands that share an index agree."""
