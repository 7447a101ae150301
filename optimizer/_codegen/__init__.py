"""From one nest to a loop IR, and from that to machine code."""
