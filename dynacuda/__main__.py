"""`python -m dynacuda`."""

from dynacuda._cli import main

raise SystemExit(main())
