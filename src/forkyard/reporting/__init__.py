"""What each result says to a person, in blocks that the terminal, Markdown and the viewer all draw."""
