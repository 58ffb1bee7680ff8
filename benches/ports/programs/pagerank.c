/* PageRank by power iteration, on a random graph in which a few pages have most links. Each round
 * rewrites every rank, between barriers. */
#include "port.h"

enum { PAGES = 820000, MEAN_LINKS = 12, ROUNDS = 100 };

static const double DAMPING = 0.85;

static long pages, *first_link;
static int *sources, *links_out;
static double *ranks, *shares, *stranded; /* by thread: the rank of pages that link nowhere */
static pthread_barrier_t barrier;

static void build_graph(void) {
    uint64_t seed = 19;
    first_link = zeroed(pages + 1, sizeof(long)), links_out = zeroed(pages, sizeof(int));
    for (long page = 0; page < pages; page++) first_link[page + 1] = first_link[page] + popular(&seed, 4 * MEAN_LINKS);
    sources = allocate(first_link[pages], sizeof(int));
    for (long link = 0; link < first_link[pages]; link++) links_out[sources[link] = below(&seed, pages)]++;
}

static void *work(void *index) {
    long thread = (intptr_t)index, first = share(pages, thread), end = share(pages, thread + 1);
    for (int round = 0; round < ROUNDS; round++) {
        double lost = 0;
        for (long page = first; page < end; page++) {
            if (links_out[page]) shares[page] = ranks[page] / links_out[page];
            else lost += ranks[page];
        }
        stranded[thread] = lost;
        pthread_barrier_wait(&barrier);
        lost = 0;
        for (int other = 0; other < threads; other++) lost += stranded[other];
        for (long page = first; page < end; page++) {
            double sum = lost / pages;
            for (long link = first_link[page]; link < first_link[page + 1]; link++) sum += shares[sources[link]];
            ranks[page] = (1 - DAMPING) / pages + DAMPING * sum;
        }
        pthread_barrier_wait(&barrier);
    }
    return NULL;
}

int main(int argc, char **argv) {
    begin(argc, argv, NULL);
    pages = scaled(PAGES);
    build_graph();
    ranks = allocate(pages, sizeof(double)), shares = allocate(pages, sizeof(double));
    stranded = allocate(threads, sizeof(double));
    for (long page = 0; page < pages; page++) ranks[page] = 1.0 / pages;
    pthread_barrier_init(&barrier, NULL, threads);
    in_threads(threads, work);

    double total = 0;
    long top = 0;
    for (long page = 0; page < pages; page++) {
        total += ranks[page];
        if (ranks[page] > ranks[top]) top = page;
    }
    CHECK(fabs(total - 1) < 1e-9 && ranks[top] > 2.0 / pages);
    printf("%ld pages, %ld links, page %ld leads with %.9e\n", pages, first_link[pages], top, ranks[top]);
}
