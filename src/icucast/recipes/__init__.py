"""The methods: recipes that compose networks, training and trees, and their one registry."""
