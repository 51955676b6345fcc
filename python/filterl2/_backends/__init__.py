"""The backend interface, and its implementations in Python."""
