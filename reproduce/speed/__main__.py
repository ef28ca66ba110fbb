"""python -m reproduce.speed"""

from reproduce.speed import STUDY

raise SystemExit(STUDY.main())
