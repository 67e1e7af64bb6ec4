"""`baton pull`, `list`, `rm` and `ps`."""
