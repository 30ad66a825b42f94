"""Pure steps, the compiled programs around them, the one training loop, and checkpoints."""
