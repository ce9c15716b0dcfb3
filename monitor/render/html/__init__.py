"""The service's page and the `--html` files, from one set of templates. All text stays text."""
