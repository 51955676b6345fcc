"""Each kind of input: how it reaches a backend, and how results return in its form."""
