import sys

from routewarden.cli import main

sys.exit(main())
