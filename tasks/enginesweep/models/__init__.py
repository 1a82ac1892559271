"""Models: pinning one to a commit, and getting its files."""
