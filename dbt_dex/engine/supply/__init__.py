"""Where the rows of the nodes that a command does not build come from."""
