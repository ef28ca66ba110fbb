"""python -m reproduce.datasets"""

from reproduce.datasets import STUDY

raise SystemExit(STUDY.main())
