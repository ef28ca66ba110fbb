"""python -m reproduce: reproduce the paper's Table 1."""

from reproduce.table1 import STUDY

raise SystemExit(STUDY.main())
