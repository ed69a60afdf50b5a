"""A whole model: making its session, steering its regions, searching, verifying and exporting."""
