"""CoOp's command line: python train.py --trainer DeCoOp --dataset eurosat --root data"""

import sys

from decoop.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
