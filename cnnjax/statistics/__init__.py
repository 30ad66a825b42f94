"""From trials to an answer: what each factor does, how sure that is, and which design to take.

docs/compare.md explains the method.
"""
