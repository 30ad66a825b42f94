"""A trained model: its checkpoint, its predictions and its scores."""
