"""`python -m lowtri.ggml` prints the file to give a ggml build as -DCMAKE_PROJECT_INCLUDE."""

import argparse
from pathlib import Path

if __name__ == "__main__":
    argparse.ArgumentParser(prog="python -m lowtri.ggml", description=__doc__).parse_args()
    print(Path(__file__).resolve().parent / "lib/cmake/lowtri/ggml.cmake")
