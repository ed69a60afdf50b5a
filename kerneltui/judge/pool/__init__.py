"""A judge for each of several like cards, wherever they are."""
