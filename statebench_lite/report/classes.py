"""What the report's Figure 1 says of the four classes, in our words."""

import polars as pl

CAPTION = (
    "Each class contains those inside it. The building blocks, logics and architectures follow "
    "Figure 1 of Petty, Merrill and Sabharwal (arXiv 2611.03094), and are cited, not measured. "
    "The examples are statements of the benchmark's four families."
)
FOOTNOTE = (
    "* Assuming that the circuit classes TC0 and NC1 differ. LTL is linear temporal logic. "
    "GDN is Gated DeltaNet, with (±) or without (+) negative eigenvalues. "
    "The exact reach of GDN+ is not known."
)
TABLE = pl.DataFrame(
    [
        {
            "family": "R-trivial",
            "example": "g <- 99;\nA value never changes once it is set",
            "building_blocks": "Cells that can be written once",
            "logic": "LTL that looks only at the past",
            "architectures": "Softmax attention at fixed precision: exactly this class",
        },
        {
            "family": "Aperiodic",
            "example": "g <- 99; g <- 57;\nA new value replaces the old one",
            "building_blocks": "Flip-flops",
            "logic": "First-order logic, or all of LTL; the regular part of AC0",
            "architectures": "GDN+: all of it, and a little beyond.\n"
            "Softmax attention at mixed precision: a part.",
        },
        {
            "family": "Soluble",
            "example": "g <- (g + 58) mod 100;\nA value counts round in a cycle",
            "building_blocks": "Flip-flops, and counters modulo a prime",
            "logic": "First-order logic with modular counting; the regular part of TC0*",
            "architectures": "Averaging hard attention at log precision: exactly this class*",
        },
        {
            "family": "General finite",
            "example": "TMP <- g; g <- c;\nc <- TMP;\nValues change places",
            "building_blocks": "Flip-flops, and any finite group",
            "logic": "Monadic second-order logic; within NC1",
            "architectures": "GDN±: all of it",
        },
    ]
)
