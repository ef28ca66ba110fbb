"""python -m reproduce.updating"""

from reproduce.updating import STUDY

raise SystemExit(STUDY.main())
