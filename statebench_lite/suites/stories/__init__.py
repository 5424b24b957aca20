"""Narrated stories about locations, counts, beliefs and corrections."""
