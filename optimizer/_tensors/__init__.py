"""Users' arrays as operands: checked, measured, and kept with their other layouts."""
