"""python -m reproduce.sensitivity"""

from reproduce.sensitivity import STUDY

raise SystemExit(STUDY.main())
