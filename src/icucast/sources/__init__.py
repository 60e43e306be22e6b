"""Files and databases in, `Records` out. Each family of formats has a folder."""
