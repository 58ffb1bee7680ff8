/* Searches a database of images for those like each query, in a pipeline of six stages: load,
 * segment, extract features, probe an index of locality-sensitive hashes, rank by earth mover's
 * distance, and report. The middle four have THREADS threads each. A picture is nine coloured
 * tiles, and a query is a noisy rendering of one in the database, which the search must find. */
#include "port.h"

#include "queue.h"

enum { IMAGES = 35000, QUERIES = 700, WIDTH = 192, HEIGHT = 144, PIXELS = WIDTH * HEIGHT, DEPTH = 20 };
enum { TILES = 9, MOST_REGIONS = 16, FEATURES = 7, NOISE = 6 };
enum { TABLES = 6, PROJECTIONS = 5, BUCKETS = 16384, NEIGHBOURS = 20, RESULTS = 10 };

/* Red, green, blue, left, top, right and bottom, each from 0 to 1, and the share of the area. */
typedef struct {
    float features[FEATURES], weight;
} Region;

typedef struct {
    int count;
    Region *regions;
} Image;

typedef struct {
    int image;
    float distance;
} Hit;

typedef struct {
    long number, original;
    uint8_t (*pixels)[3];
    int *labels, hit_count;
    Image image;
    Hit *hits;
} Query;

typedef struct {
    long count;
    int *regions; /* each is its image's number times TILES, plus its own */
} Bucket;

static long images, found;
static Image *database;
static Bucket *buckets;
static float directions[TABLES][PROJECTIONS][FEATURES];
static Queue *queues[5];
static uint64_t digest;

static Image invent(uint64_t seed) {
    Image image = {TILES, allocate(TILES, sizeof(Region))};
    float x[4] = {0, 0, 0, 1}, y[4] = {0, 0, 0, 1};
    for (int i = 1; i < 3; i++) x[i] = (i + uniform(&seed) * 0.8 - 0.4) / 3, y[i] = (i + uniform(&seed) * 0.8 - 0.4) / 3;
    for (int tile = 0; tile < TILES; tile++) {
        int i = tile % 3, j = tile / 3;
        Region *region = &image.regions[tile];
        *region = (Region){{0, 0, 0, x[i], y[j], x[i + 1], y[j + 1]}, (x[i + 1] - x[i]) * (y[j + 1] - y[j])};
        for (int colour = 0; colour < 3; colour++) region->features[colour] = 0.05 + 0.9 * uniform(&seed);
    }
    return image;
}

static Bucket *bucket_of(const Region *region, int table) {
    uint64_t hash = 0;
    for (int p = 0; p < PROJECTIONS; p++) {
        float along = FEATURES;
        for (int f = 0; f < FEATURES; f++) along += directions[table][p][f] * region->features[f];
        hash = hash * 31 + (int)(along * 4);
    }
    return &buckets[table * BUCKETS + mix(hash) % BUCKETS];
}

static void build_database(void) {
    uint64_t seed = 10;
    for (int table = 0; table < TABLES; table++)
        for (int p = 0; p < PROJECTIONS; p++)
            for (int f = 0; f < FEATURES; f++) directions[table][p][f] = 2 * uniform(&seed) - 1;
    database = allocate(images, sizeof(Image)), buckets = zeroed(TABLES * BUCKETS, sizeof(Bucket));
    for (long i = 0; i < images; i++) {
        database[i] = invent(draw(&seed));
        for (int tile = 0; tile < TILES; tile++)
            for (int table = 0; table < TABLES; table++) {
                Bucket *bucket = bucket_of(&database[i].regions[tile], table);
                bucket->regions = with_room(bucket->regions, bucket->count, sizeof(int));
                bucket->regions[bucket->count++] = i * TILES + tile;
            }
    }
}

static Query *load(long number) {
    uint64_t seed = mix(number);
    Query *query = zeroed(1, sizeof(Query));
    query->number = number, query->original = below(&seed, images), query->pixels = allocate(PIXELS, 3);
    for (int tile = 0; tile < TILES; tile++) {
        const float *f = database[query->original].regions[tile].features;
        for (int y = f[4] * HEIGHT; y < (int)(f[6] * HEIGHT); y++)
            for (int x = f[3] * WIDTH; x < (int)(f[5] * WIDTH); x++)
                for (int colour = 0; colour < 3; colour++)
                    query->pixels[y * WIDTH + x][colour] = f[colour] * 255 + below(&seed, NOISE) - NOISE / 2;
    }
    return query;
}

static int root(int *labels, int pixel) {
    while (labels[pixel] != pixel) pixel = labels[pixel] = labels[labels[pixel]];
    return pixel;
}

static void join_if_alike(Query *query, int a, int b) {
    for (int colour = 0; colour < 3; colour++)
        if (abs(query->pixels[a][colour] - query->pixels[b][colour]) > NOISE) return;
    a = root(query->labels, a), b = root(query->labels, b);
    query->labels[a > b ? a : b] = a > b ? b : a;
}

/* Grows regions of like colour, and labels each pixel with the number of its own. */
static void segment(Query *query) {
    int *labels = query->labels = allocate(PIXELS, sizeof(int));
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        labels[pixel] = pixel;
        if (pixel % WIDTH) join_if_alike(query, pixel, pixel - 1);
        if (pixel >= WIDTH) join_if_alike(query, pixel, pixel - WIDTH);
    }
    for (int pixel = 0; pixel < PIXELS; pixel++)
        labels[pixel] = labels[pixel] == pixel ? query->image.count++ : labels[labels[pixel]];
    CHECK(query->image.count <= MOST_REGIONS);
}

static void extract(Query *query) {
    Region *regions = query->image.regions = allocate(query->image.count, sizeof(Region));
    for (int i = 0; i < query->image.count; i++) regions[i] = (Region){{0, 0, 0, 1, 1, 0, 0}, 0};
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        float *f = regions[query->labels[pixel]].features;
        float place[2] = {pixel % WIDTH / (float)WIDTH, pixel / WIDTH / (float)HEIGHT};
        for (int colour = 0; colour < 3; colour++) f[colour] += query->pixels[pixel][colour] / 255.0f;
        for (int axis = 0; axis < 2; axis++) {
            if (place[axis] < f[3 + axis]) f[3 + axis] = place[axis];
            if (place[axis] > f[5 + axis]) f[5 + axis] = place[axis];
        }
        regions[query->labels[pixel]].weight++;
    }
    for (Region *region = regions; region < regions + query->image.count; region++) {
        for (int colour = 0; colour < 3; colour++) region->features[colour] /= region->weight;
        region->weight /= PIXELS;
    }
    free(query->pixels), free(query->labels);
}

static float apart(const Region *a, const Region *b) {
    float sum = 0;
    for (int f = 0; f < FEATURES; f++) sum += fabsf(a->features[f] - b->features[f]);
    return sum;
}

/* Keeps the `most` nearest images in order, each once. Returns how many there are. */
static int keep_nearest(Hit *hits, int count, int most, Hit hit) {
    if (count == most && hit.distance >= hits[count - 1].distance) return count;
    for (int i = 0; i < count; i++)
        if (hits[i].image == hit.image) return count;
    int at = count < most ? count++ : count - 1;
    for (; at && hits[at - 1].distance > hit.distance; at--) hits[at] = hits[at - 1];
    hits[at] = hit;
    return count;
}

static void probe(Query *query) {
    query->hits = allocate(query->image.count * NEIGHBOURS, sizeof(Hit));
    for (Region *region = query->image.regions; region < query->image.regions + query->image.count; region++) {
        int count = 0;
        for (int table = 0; table < TABLES; table++) {
            const Bucket *bucket = bucket_of(region, table);
            for (long i = 0; i < bucket->count; i++) {
                int image = bucket->regions[i] / TILES, tile = bucket->regions[i] % TILES;
                Hit hit = {image, apart(region, &database[image].regions[tile])};
                count = keep_nearest(query->hits + query->hit_count, count, NEIGHBOURS, hit);
            }
        }
        query->hit_count += count;
    }
}

/* Moves weight from a's regions to b's, always along the cheapest way that is left. */
static float earth_movers_distance(const Image *a, const Image *b) {
    float *costs = allocate(a->count * b->count, sizeof(float)), supply[MOST_REGIONS], demand[MOST_REGIONS], work = 0;
    for (int j = 0; j < b->count; j++) demand[j] = b->regions[j].weight;
    for (int i = 0; i < a->count; i++) {
        supply[i] = a->regions[i].weight;
        for (int j = 0; j < b->count; j++) costs[i * b->count + j] = apart(&a->regions[i], &b->regions[j]);
    }
    for (;;) {
        int from = -1, to = -1;
        float least = INFINITY;
        for (int i = 0; i < a->count; i++)
            for (int j = 0; supply[i] > 0 && j < b->count; j++)
                if (demand[j] > 0 && costs[i * b->count + j] < least) from = i, to = j, least = costs[i * b->count + j];
        if (from < 0) return free(costs), work;
        float moved = fminf(supply[from], demand[to]);
        supply[from] -= moved, demand[to] -= moved, work += moved * least;
    }
}

static void rank(Query *query) {
    Hit *best = allocate(RESULTS, sizeof(Hit));
    int count = 0;
    for (Hit *hit = query->hits; hit < query->hits + query->hit_count; hit++) {
        Hit ranked = {hit->image, earth_movers_distance(&query->image, &database[hit->image])};
        count = keep_nearest(best, count, RESULTS, ranked);
    }
    free(query->hits), free(query->image.regions);
    query->hits = best, query->hit_count = count;
}

/* Queries end in any order, so their digests are added up. */
static void report(Query *query) {
    uint64_t own = query->number;
    for (int i = 0; i < query->hit_count; i++) own = fold(own, query->hits[i].image);
    digest += own;
    found += query->hit_count && query->hits[0].image == query->original;
    free(query->hits), free(query);
}

static void *stage(void *index) {
    void (*middle[])(Query *) = {segment, extract, probe, rank};
    long number = (intptr_t)index, step = number % 4;
    void *query;
    if (number == 0) {
        for (long i = 0; i < scaled(QUERIES); i++) put(queues[0], (void *[]){load(i)}, 1);
        leave(queues[0]);
    } else if (number == 1) {
        while (take(queues[4], &query, 1)) report(query);
    } else {
        while (take(queues[step], &query, 1)) middle[step](query), put(queues[step + 1], &query, 1);
        leave(queues[step + 1]);
    }
    return NULL;
}

int main(int argc, char **argv) {
    begin(argc, argv, NULL);
    images = scale < 100 ? scaled(IMAGES) : IMAGES;
    build_database();
    for (int i = 0; i < 5; i++) queues[i] = new_queue(DEPTH, i ? threads : 1);
    in_threads(2 + 4 * threads, stage);
    CHECK(found >= scaled(QUERIES) * 0.95);
    printf("%ld queries, %ld found their image first, digest %016" PRIx64 "\n", scaled(QUERIES), found, digest);
}
