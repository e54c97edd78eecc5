"""The web pages: served by `view`, or written to one file by `report --html`."""
