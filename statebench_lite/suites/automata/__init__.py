"""Cellular automata: run the machine, and report its exact final state."""
