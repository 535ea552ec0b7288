"""Installs Castiron as a user would, in an environment outside the checkout."""
