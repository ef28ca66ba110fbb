"""python -m reproduce.packets"""

from reproduce.packets import STUDY

raise SystemExit(STUDY.main())
