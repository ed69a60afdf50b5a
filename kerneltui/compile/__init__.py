"""A candidate's device code: compiled by NVRTC, and joined with its plan."""
