"""What stored runs come to: pass rates, their intervals, and paired comparisons."""
