"""Build, check and run the SAM application. The Makefile calls these; they are not shipped."""
