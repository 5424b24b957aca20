"""Between a program and its text: formats, filler, writing a prompt and parsing one back."""
