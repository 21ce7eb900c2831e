"""Detection of which column holds which field of a post."""
