"""All that the service imports of the client, besides its public names."""
