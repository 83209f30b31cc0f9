"""Measures the action's image: its size and build time.

Run `python -m benchmarks.image` as root, with the `test` extra. No layer is reused. The base image is the
tests' stand-in for python:slim, so the figure that matters is the size added to it.
"""

import time

from tests.image.harness import CACHE, build_base_image, build_image, measure_image_size


def main():
    CACHE.mkdir(parents=True, exist_ok=True)
    base_size = measure_image_size(build_base_image())
    start = time.monotonic()
    image = build_image(uncached=True)
    seconds = time.monotonic() - start
    size = measure_image_size(image.id)
    print(f"{size / 1e6:.0f} MB unpacked, of which {(size - base_size) / 1e6:.0f} MB are added to the base")
    print(f"Built in {seconds:.0f} s")


if __name__ == "__main__":
    main()
