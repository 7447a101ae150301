"""Running a short plan again on operands that look like earlier ones, with every decision already made.

The driver spends tens of microseconds on a step: finding its layouts, its kernel and its threads. A replay keeps what
was found, as a list of moves, and changes only the arrays. Where their values call for anything else, it gives up, and
the driver runs the plan.
"""
