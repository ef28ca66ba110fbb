"""python -m reproduce.conditions"""

from reproduce.conditions import STUDY

raise SystemExit(STUDY.main())
