"""python -m reproduce.embedded"""

from reproduce.embedded import STUDY

raise SystemExit(STUDY.main())
