import sys

from jitort.cli import main

sys.exit(main())
