"""`python -m sc_umapx` is the `sc-umapx` command."""

from .cli import main

raise SystemExit(main())
