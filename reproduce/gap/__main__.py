"""python -m reproduce.gap"""

from reproduce.gap import STUDY

raise SystemExit(STUDY.main())
