from jitort.backend import *  # noqa: F403
