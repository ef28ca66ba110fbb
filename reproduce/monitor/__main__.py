"""python -m reproduce.monitor"""

from reproduce.monitor import STUDY

raise SystemExit(STUDY.main())
