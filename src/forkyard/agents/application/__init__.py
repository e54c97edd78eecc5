"""A whole application as the agent: its own loop, tools and connection, with only its addresses changed.

The program runs under `processes/confinement.py`. A `Witness` watches its requests at the proxy and turns each call
into an ordinary step. `rollout/playback.py` forks any agent that cannot resume.
"""
