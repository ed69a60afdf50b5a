"""Known good kernels: the bundled ones, the user's own, past winners, and a team's."""
