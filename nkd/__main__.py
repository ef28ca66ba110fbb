"""`python -m nkd` is the `nkd` command."""

from nkd.cli import main

raise SystemExit(main())
