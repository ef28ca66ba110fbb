"""python -m reproduce.detection"""

from reproduce.detection import STUDY

raise SystemExit(STUDY.main())
