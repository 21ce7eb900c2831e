"""Similar posts, account insights and rewrites."""
