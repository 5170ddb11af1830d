"""The web console: a thin front end on the services, served on loopback."""
