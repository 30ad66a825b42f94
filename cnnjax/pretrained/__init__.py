"""Weights that were trained elsewhere: finding them, reading them, and starting from them."""
