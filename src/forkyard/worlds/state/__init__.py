"""Worlds whose state is Python data: the user's own, and other people's benchmarks.

A worker loads an `Adapter` once and is forked for each attempt. A new benchmark is one adapter and a function in
`benchmarks.py`. Test it against its own grader in tests/worlds/state/test_agreement.py.
"""
