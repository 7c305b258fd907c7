import sys

from ga3c.commands import main

if __name__ == "__main__":
    sys.exit(main())
