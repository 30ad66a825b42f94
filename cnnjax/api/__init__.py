"""The commands as Python functions, with the shell's settings. Each module imports only its own."""
