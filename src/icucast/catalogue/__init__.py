"""What variables are: their concepts, names and units, and how a cell of text is read."""
