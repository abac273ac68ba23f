"""The inverted file (IVF): cells in lists around k-means centres, searched by their quantized codes."""
