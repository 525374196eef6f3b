"""What is known of each PyMC distribution."""
