"""From a program and statistics to a plan: rewrites, contraction orders, loops, formats and partitions."""
