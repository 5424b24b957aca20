"""Compiled loops for CPUs. They trust their input, so the layers check every shape first."""
