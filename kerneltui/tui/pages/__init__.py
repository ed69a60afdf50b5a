"""What the source pane can show. A page is plain data, made from the session."""
