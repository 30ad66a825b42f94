"""The pure step, the compiled program around it, and the one training loop."""
