"""This project beside SPU 0.9.5: `python -m benchmarks --help`. Linux only, since it reads /proc."""
