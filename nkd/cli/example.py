"""`nkd example`: copy an example C program into a directory."""

import argparse
from pathlib import Path

from nkd.export.examples import copy_example


def run(args: argparse.Namespace) -> None:
    names = copy_example(args.program, Path(args.directory))
    print(f"wrote {', '.join(names)}; the comment at the top of {names[0]} says how to build it")
