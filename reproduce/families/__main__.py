"""python -m reproduce.families"""

from reproduce.families import STUDY

raise SystemExit(STUDY.main())
