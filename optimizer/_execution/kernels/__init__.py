"""The compiled executor: a step is lowered to a loop IR, and that to machine code."""
