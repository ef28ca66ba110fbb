"""python -m reproduce.unlabelled"""

from reproduce.unlabelled import STUDY

raise SystemExit(STUDY.main())
