"""python -m reproduce.hosts"""

from reproduce.hosts import STUDY

raise SystemExit(STUDY.main())
