"""Hospital databases as they are, described by layout files: eICU, CLIF, OMOP, YAIB and the user's own."""
