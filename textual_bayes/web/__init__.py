"""What the API and the surrogate service share: errors, keys, limits and the server that runs them."""
