"""Sessions as a document, in Markdown or HTML. None of a session's code is run."""
