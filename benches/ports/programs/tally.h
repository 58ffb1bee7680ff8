/* A sorted array of names, as Phoenix keeps words and links: an insertion moves all that follows. */

typedef struct Mention {
    long place;
    struct Mention *next;
} Mention;

typedef struct {
    const char *name;
    long count;
    Mention *mentions;
} Entry;

typedef struct {
    Entry *entries;
    long count;
} Tally;

/* Counts `name` once more, and returns its entry. */
static inline Entry *tally(Tally *all, const char *name) {
    long low = 0, high = all->count;
    while (low < high) {
        long middle = (low + high) / 2;
        int order = strcmp(name, all->entries[middle].name);
        if (order == 0) return all->entries[middle].count++, &all->entries[middle];
        if (order < 0) high = middle;
        else low = middle + 1;
    }
    all->entries = with_room(all->entries, all->count, sizeof(Entry));
    memmove(all->entries + low + 1, all->entries + low, (all->count++ - low) * sizeof(Entry));
    all->entries[low] = (Entry){name, 1, NULL};
    return &all->entries[low];
}

static Tally *tallies; /* one for each thread */
static int merge_step;

static void *merge_pair(void *index) {
    Tally *left = tallies + 2 * merge_step * (intptr_t)index, *right = left + merge_step;
    Tally both = {allocate(left->count + right->count, sizeof(Entry)), 0};
    for (long l = 0, r = 0; l < left->count || r < right->count;) {
        int order = l == left->count    ? 1
                    : r == right->count ? -1
                                        : strcmp(left->entries[l].name, right->entries[r].name);
        Entry *entry = &both.entries[both.count++];
        *entry = order <= 0 ? left->entries[l++] : right->entries[r++];
        if (order != 0) continue;
        Mention **last = &entry->mentions;
        while (*last) last = &(*last)->next;
        *last = right->entries[r].mentions;
        entry->count += right->entries[r++].count;
    }
    free(left->entries), free(right->entries);
    *left = both;
    return NULL;
}

/* Merges the threads' tallies in pairs, in rounds of new threads. */
static inline Tally merge_tallies(void) {
    for (merge_step = 1; merge_step < threads; merge_step *= 2)
        in_threads((threads + merge_step - 1) / (2 * merge_step), merge_pair);
    for (long i = 1; i < tallies->count; i++)
        CHECK(strcmp(tallies->entries[i - 1].name, tallies->entries[i].name) < 0);
    return *tallies;
}
