"""cnnjax on a GPU: what can be counted without one, and what to check and time with one."""
