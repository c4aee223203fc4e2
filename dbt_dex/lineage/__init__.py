"""Where columns come from, and where names are used."""
