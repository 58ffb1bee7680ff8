"""Threads hash blocks from a queue; the main thread writes the digests in order."""

import hashlib
import sys
from concurrent.futures import ThreadPoolExecutor


def digest(number: int) -> str:
    block = b"".join(b"%d" % (number * index) for index in range(5000))
    return hashlib.sha256(block * 20).hexdigest()


with ThreadPoolExecutor(3) as pool, open("digests", "w", encoding="ascii") as out:
    for line in pool.map(digest, range(int(sys.argv[1]))):
        print(line, file=out)
