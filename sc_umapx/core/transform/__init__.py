"""New cells: their neighbors in a reference, their place, labels and novelty."""
