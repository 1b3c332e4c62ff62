from jitort import *  # noqa: F403
