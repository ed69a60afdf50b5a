"""A pool's handles on a Ray cluster. Ray loads only in the gateway and the actors."""
