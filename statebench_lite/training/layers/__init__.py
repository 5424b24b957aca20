"""The built-in mixers. Each maps (B, T, width) to the same shape, and no position looks ahead."""
