"""`explain`: why each failed episode failed, shown by a replay that passes.

This package proposes edits to an episode, `Runner.replay_edited` grades them without a model, and `search.py` drops
each edit that is not needed.
"""
