"""What leaves a search: a verified kernel as code, and sessions as reports or datasets."""
