"""`explain`: why each failed episode failed, shown by a replay that passes."""
