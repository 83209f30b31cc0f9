"""Measures the action's image: its size and build time.

Run `python -m benchmarks.image` as root, with the `test` extra. No layer is reused. The base image is the
tests' stand-in for python:slim, so the figure that matters is the size added to it.
"""

import time

from tests.image.harness import CACHE, base, build, size_of


def main():
    CACHE.mkdir(parents=True, exist_ok=True)
    base_size = size_of(base())
    start = time.monotonic()
    image = build(afresh=True)
    seconds = time.monotonic() - start
    size = size_of(image.id)
    print(f"{size / 1e6:.0f} MB unpacked, of which {(size - base_size) / 1e6:.0f} MB are added to the base")
    print(f"Built in {seconds:.0f} s")


if __name__ == "__main__":
    main()
