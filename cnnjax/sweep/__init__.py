"""Check a list of trials, place them on devices, train them, and carry on after any fault."""
