"""Plans as frozen values: their steps, their JSON, their checks and their explanation."""
