/* Compresses a file, storing each repeated chunk once, in a pipeline of five stages: read, cut by
 * content, look up, compress, and write in order. The middle three have THREADS threads each.
 * Buffers pass from thread to thread, and each chunk takes a bucket's lock and a lock of its own. */
#include "port.h"

#include "codec.h"
#include "queue.h"
#include "words.h"

enum { PASSAGES = 4500, PASSAGE = 32768, FRAGMENT = 2 << 20, BATCH = 20, DEPTH = 1024, BUCKETS = 65536 };
enum { SHORTEST_CHUNK = 256, LONGEST_CHUNK = 32768, CUT_BITS = 11 };

/* A piece of the file as it was read. It is freed with its last chunk. */
typedef struct {
    pthread_mutex_t lock;
    long number, size, users;
    uint8_t *data;
} Fragment;

/* The contents of all chunks that have one SHA-1 sum. */
typedef struct Content {
    Sha1 sum;
    pthread_mutex_t lock;
    pthread_cond_t ready;
    uint8_t *packed;
    int32_t packed_size, written_as;
    struct Content *next;
} Content;

typedef struct Chunk {
    Fragment *fragment;
    long fragment_number, number, offset, size;
    bool is_last;
    Content *content;
} Chunk;

typedef struct {
    pthread_mutex_t lock;
    Content *first;
} Bucket;

typedef struct {
    Queue *queue;
    int count;
    void *chunks[BATCH];
} Outbox;

static Queue *to_cut, *to_look_up, *to_compress, *to_write;
static Bucket *buckets;
static long input_size, fragments;

static void generate(void) {
    static char text[PASSAGE];
    uint64_t seed = 9;
    FILE *file = create("dedup.in");
    for (long i = 0; i < scaled(PASSAGES); i++) {
        uint64_t passage = mix(below(&seed, scaled(PASSAGES) * 2 / 3));
        compose(text, PASSAGE, 2000, &passage);
        fwrite(text, PASSAGE, 1, file);
    }
    finish(file);
}

static void flush(Outbox *box) {
    if (box->count) put(box->queue, box->chunks, box->count);
    box->count = 0;
}

static void post(Outbox *box, Chunk *chunk) {
    box->chunks[box->count++] = chunk;
    if (box->count == BATCH) flush(box);
}

static void release(Fragment *fragment) {
    pthread_mutex_lock(&fragment->lock);
    long users = --fragment->users;
    pthread_mutex_unlock(&fragment->lock);
    if (users) return;
    pthread_mutex_destroy(&fragment->lock);
    free(fragment->data), free(fragment);
}

static void read_fragments(void) {
    int file = open("dedup.in", O_RDONLY);
    for (long number = 0; number < fragments; number++) {
        Fragment *fragment = zeroed(1, sizeof(Fragment));
        pthread_mutex_init(&fragment->lock, NULL);
        fragment->number = number, fragment->data = allocate(FRAGMENT, 1);
        CHECK((fragment->size = read(file, fragment->data, FRAGMENT)) > 0);
        put(to_cut, (void *[]){fragment}, 1);
    }
    close(file);
    leave(to_cut);
}

/* Up to where a rolling hash of the last 64 bytes starts with enough zeros. */
static long chunk_size(const uint8_t *data, long left) {
    uint64_t hash = 0;
    long size = 0;
    while (size < left && size < LONGEST_CHUNK && (size < SHORTEST_CHUNK || hash >> (64 - CUT_BITS)))
        hash = (hash << 1) + mix(data[size++]);
    return size;
}

static void cut(void) {
    Outbox out = {.queue = to_look_up};
    for (void *item; take(to_cut, &item, 1); flush(&out)) {
        Fragment *fragment = item;
        Chunk **chunks = NULL;
        long count = 0;
        for (long at = 0, size; at < fragment->size; at += size, count++) {
            size = chunk_size(fragment->data + at, fragment->size - at);
            chunks = with_room(chunks, count, sizeof(Chunk *));
            chunks[count] = allocate(1, sizeof(Chunk));
            *chunks[count] = (Chunk){fragment, fragment->number, count, at, size, at + size == fragment->size, NULL};
        }
        fragment->users = count;
        for (long i = 0; i < count; i++) post(&out, chunks[i]);
        free(chunks);
    }
    leave(to_look_up);
}

/* Finds or enters the chunk's content, and says whether it is new. */
static bool enter(Chunk *chunk) {
    Sha1 sum = sha1(chunk->fragment->data + chunk->offset, chunk->size);
    Bucket *bucket = &buckets[sum.words[0] % BUCKETS];
    pthread_mutex_lock(&bucket->lock);
    Content *content = bucket->first;
    while (content && memcmp(&content->sum, &sum, sizeof sum) != 0) content = content->next;
    bool is_new = !content;
    if (is_new) {
        content = zeroed(1, sizeof(Content));
        pthread_mutex_init(&content->lock, NULL);
        pthread_cond_init(&content->ready, NULL);
        content->sum = sum, content->next = bucket->first;
        bucket->first = content;
    }
    pthread_mutex_unlock(&bucket->lock);
    chunk->content = content;
    return is_new;
}

static void look_up(void) {
    Outbox fresh = {.queue = to_compress}, repeated = {.queue = to_write};
    void *batch[BATCH];
    for (int count; (count = take(to_look_up, batch, BATCH)); flush(&fresh)) {
        for (int i = 0; i < count; i++) {
            Chunk *chunk = batch[i];
            if (enter(chunk)) post(&fresh, chunk);
            else release(chunk->fragment), post(&repeated, chunk);
        }
    }
    flush(&repeated);
    leave(to_compress), leave(to_write);
}

static void compress(void) {
    Outbox out = {.queue = to_write};
    void *batch[BATCH];
    for (int count; (count = take(to_compress, batch, BATCH));) {
        for (int i = 0; i < count; i++) {
            Chunk *chunk = batch[i];
            uint8_t *packed = allocate(packed_bound(chunk->size), 1);
            long size = pack(packed, chunk->fragment->data + chunk->offset, chunk->size);
            pthread_mutex_lock(&chunk->content->lock);
            chunk->content->packed = packed, chunk->content->packed_size = size;
            pthread_cond_broadcast(&chunk->content->ready);
            pthread_mutex_unlock(&chunk->content->lock);
            release(chunk->fragment);
            post(&out, chunk);
        }
    }
    flush(&out);
    leave(to_write);
}

static long chunks_written, contents_written, bytes_covered, archive_size;
static uint64_t digest;

/* A record is a packed size and that many bytes, or minus the number of an earlier content. */
static void write_record(FILE *archive, Content *content) {
    pthread_mutex_lock(&content->lock);
    while (!content->packed_size) pthread_cond_wait(&content->ready, &content->lock);
    int32_t head = content->written_as ? -content->written_as : content->packed_size;
    fwrite(&head, sizeof head, 1, archive);
    if (head > 0) {
        fwrite(content->packed, head, 1, archive);
        free(content->packed);
        content->written_as = ++contents_written;
    }
    pthread_mutex_unlock(&content->lock);
    digest = fold(fold(digest, head), content->sum.words[1]);
}

/* Chunks wait in a table for each fragment until it is their turn. The stage takes them all as they
 * come and writes a fragment once it is whole, so it never blocks the stages that it waits for. */
static void write_in_order(void) {
    struct {
        Chunk **chunks;
        long arrived, count;
    } *waiting = zeroed(fragments + 1, sizeof *waiting), *next = waiting;
    FILE *archive = create("dedup.out");
    void *batch[BATCH];
    for (int count; (count = take(to_write, batch, BATCH));) {
        for (int i = 0; i < count; i++) {
            Chunk *chunk = batch[i];
            __typeof__(next) table = &waiting[chunk->fragment_number];
            if (!table->arrived++) table->chunks = allocate(FRAGMENT / SHORTEST_CHUNK, sizeof(Chunk *));
            table->chunks[chunk->number] = chunk;
            if (chunk->is_last) table->count = chunk->number + 1;
        }
        for (; next->count && next->arrived == next->count; free(next++->chunks)) {
            for (long i = 0; i < next->count; i++) {
                write_record(archive, next->chunks[i]->content);
                chunks_written++, bytes_covered += next->chunks[i]->size;
                free(next->chunks[i]);
            }
        }
    }
    archive_size = ftell(archive);
    finish(archive);
}

static void *stage(void *index) {
    void (*middle[])(void) = {cut, look_up, compress};
    long number = (intptr_t)index;
    (number == 0 ? read_fragments : number == 1 ? write_in_order : middle[number % 3])();
    return NULL;
}

static void verify(void) {
    static uint8_t data[LONGEST_CHUNK];
    long size, done = 0, known = 0;
    const uint8_t *input = map_file("dedup.in", &size), *at = map_file("dedup.out", &size);
    const uint8_t *end = at + size, **records = allocate(contents_written + 1, sizeof *records);
    while (at < end) {
        int32_t head;
        memcpy(&head, at, sizeof head);
        const uint8_t *record = head > 0 ? records[++known] = at : records[-head];
        at += sizeof head + (head > 0 ? head : 0);
        memcpy(&head, record, sizeof head);
        size = unpack(data, record + sizeof head, head);
        CHECK(done + size <= input_size && memcmp(data, input + done, size) == 0);
        done += size;
    }
    CHECK(done == input_size && sha1((const uint8_t *)"abc", 3).words[0] == 0xa9993e36);
}

int main(int argc, char **argv) {
    begin(argc, argv, generate);
    struct stat status;
    CHECK(stat("dedup.in", &status) == 0);
    input_size = status.st_size, fragments = (input_size + FRAGMENT - 1) / FRAGMENT;
    buckets = zeroed(BUCKETS, sizeof(Bucket));
    for (int i = 0; i < BUCKETS; i++) pthread_mutex_init(&buckets[i].lock, NULL);
    to_cut = new_queue(BATCH, 1), to_look_up = new_queue(DEPTH, threads);
    to_compress = new_queue(DEPTH, threads), to_write = new_queue(DEPTH, 2 * threads);
    in_threads(2 + 3 * threads, stage);
    CHECK(bytes_covered == input_size && contents_written < chunks_written);
    if (verifying) verify();
    printf("%ld bytes to %ld, %ld chunks, %ld distinct, digest %016" PRIx64 "\n", input_size, archive_size,
           chunks_written, contents_written, digest);
}
