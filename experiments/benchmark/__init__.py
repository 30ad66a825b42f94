"""cnnjax beside its peers. Each side runs in a process of its own, and the sides alternate."""
