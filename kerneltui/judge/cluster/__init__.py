"""A pool's seats on a Ray cluster. Ray loads only in the gateway and the actors."""
