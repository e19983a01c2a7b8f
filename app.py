"""Open the page. The same as `icdt app`."""

import sys

from icdt.cli import main

if __name__ == "__main__":
    sys.exit(main(["app", *sys.argv[1:]]))
