"""A pool of workers and a shared array: pool.py START_METHOD TASKS."""
import hashlib
import multiprocessing
import sys


def share(array):
    global counts
    counts = array


def work(task):
    digest = hashlib.pbkdf2_hmac("sha256", bytes(task), b"salt", 3000)
    with counts.get_lock():
        counts[digest[0] % len(counts)] += 1
    return digest.hex()


if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    array = context.Array("i", 16)
    with context.Pool(3, share, (array,)) as pool:
        for digest in pool.imap(work, range(int(sys.argv[2]))):
            print(digest, flush=True)
    print(list(array))
