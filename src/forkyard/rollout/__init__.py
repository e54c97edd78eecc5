"""Playing, replaying, forking and storing episodes."""
