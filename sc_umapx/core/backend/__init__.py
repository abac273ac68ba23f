"""The vector type, compiling and caching, and threads."""
