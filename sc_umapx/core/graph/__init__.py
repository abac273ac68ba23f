"""From neighbors to a fuzzy graph, for one view or several."""
