"""What can be computed of a trace: its measures, the effect of a change, and its shortcuts."""
