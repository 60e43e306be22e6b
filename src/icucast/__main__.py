"""`python -m icucast`."""

from icucast.cli import main

if __name__ == "__main__":
    main()
