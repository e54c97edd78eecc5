"""The other half of launcher.py and templates.py, in the interpreter of a server or an application.

That may be older and lack Forkyard, so this needs only the standard library.
"""
