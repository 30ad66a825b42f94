"""Whether the intervals and verdicts of `compare` are right as often as they say."""
