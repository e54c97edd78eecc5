"""The kinds of stage that a recipe runs, behind one interface."""
