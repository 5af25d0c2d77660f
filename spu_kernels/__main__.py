"""`python -m spu_kernels` is the `spu-kernels` command."""

import sys

from spu_kernels.cli import main

if __name__ == "__main__":
    sys.exit(main())
