"""How much memory training takes, and how to fit it to a device."""
