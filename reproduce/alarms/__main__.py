"""python -m reproduce.alarms"""

from reproduce.alarms import STUDY

raise SystemExit(STUDY.main())
