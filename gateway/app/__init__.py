"""The gateway as a program: settings, wiring, the HTTP server and the command line."""
