"""Stands for any program that knows nothing of Aurora. It writes how many darts hit the circle."""

import argparse
import random
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int)
parser.add_argument("--darts", type=int)
options = parser.parse_args()
draw = random.Random(options.seed).random
Path("hits.txt").write_text(str(sum(draw() ** 2 + draw() ** 2 < 1 for _ in range(options.darts))))
