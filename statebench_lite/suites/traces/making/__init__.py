"""Draws programs: upstream's generator bit for bit, and the strict set."""
