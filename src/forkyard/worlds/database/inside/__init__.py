"""What surrounds a world's Python code: its clock, its chance and the address of its database.

A server's own interpreter loads this, and may be older and lack Forkyard. So it needs only the standard library.
"""
