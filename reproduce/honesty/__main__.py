"""python -m reproduce.honesty"""

from reproduce.honesty import STUDY

raise SystemExit(STUDY.main())
