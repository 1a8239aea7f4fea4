"""The small process that starts one command, enforces its limits and ends all that it started.

It runs outside the sandbox in an interpreter of its own, once for every command. To start quickly,
these modules import nothing from the rest of the gateway and little from the standard library.
"""
