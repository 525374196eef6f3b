"""What a user passes beside the model: names, points, draws and data."""
