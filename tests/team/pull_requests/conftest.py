from fakes.forges import *  # noqa: F403
