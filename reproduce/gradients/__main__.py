"""python -m reproduce.gradients"""

from reproduce.gradients import STUDY

raise SystemExit(STUDY.main())
