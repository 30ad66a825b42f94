"""A sweep as statistics, plots and one page; a run as pictures of what it learned."""
