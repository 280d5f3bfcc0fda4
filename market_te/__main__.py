import sys

from market_te.cli import main

if __name__ == "__main__":
    sys.exit(main())
