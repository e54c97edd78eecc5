"""Whether a text states a fact. Start at `facts.py`; the rest is imported when it is first needed."""
