"""Write a synthetic dataset in the layout and geometry of the NTIRE 2025 data.

python -m benchmarks.stand_in DIRECTORY [--count 16]
"""

import argparse
from pathlib import Path

from testkit.ntire import write_ntire_pair

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--count", type=int, default=16)
    arguments = parser.parse_args()
    for index in range(arguments.count):
        write_ntire_pair(arguments.directory, index)
