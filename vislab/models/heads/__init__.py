"""Token heads, which give the distribution of one token."""
