"""All that reads a model's text about a trace.

`scanner` alone looks at the text, with `words` and `grids`. `answers` and `working` consume what it
finds, and `diagnosis` puts the two together.
"""
