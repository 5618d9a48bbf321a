"""The HTTP faces of the daemon: the ops port, the API and the portal."""
