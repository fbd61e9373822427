"""The service for coding agents, over the Model Context Protocol."""
