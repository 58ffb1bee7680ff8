/* A key-value store in a pool: a hash table with chaining, changed by transactions.
 *
 *   cc kv.c $(pkg-config --cflags --libs nvthreads) -o kv
 *   ./kv put colour blue && ./kv get colour && ./kv list && ./kv del colour */
#include <errno.h>
#include <pmo.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BUCKETS = 4096 };

struct entry {
  pmo_oid next;
  char text[]; /* the key, then the value, each with its NUL */
};

static void need(int succeeded) {
  if (succeeded) return;
  fprintf(stderr, "kv: %s\n", nvthreads_errmsg());
  exit(2);
}

static struct entry *entry_at(pmo_oid oid) {
  struct entry *entry = pmo_direct(oid);
  need(entry != NULL);
  return entry;
}

static const char *value_of(const struct entry *entry) {
  return entry->text + strlen(entry->text) + 1;
}

/* The link that leads to the key's entry, or else the null link at the end of its chain. */
static pmo_oid *find(pmo_oid *buckets, const char *key) {
  size_t hash = 0;
  for (const char *at = key; *at; at++) hash = hash * 31 + (unsigned char)*at;
  pmo_oid *link = &buckets[hash % BUCKETS];
  while (*link && strcmp(entry_at(*link)->text, key) != 0) link = &entry_at(*link)->next;
  return link;
}

/* Replaces the entry at `link`, or with a NULL value removes it. A crash leaves all or nothing. */
static void replace(pmo_pool *pool, pmo_oid *link, const char *key, const char *value) {
  pmo_oid old = *link, next = old ? entry_at(old)->next : 0;
  need(pmo_tx_begin() == 0 && pmo_tx_add(pmo_oid_of(link), sizeof *link) == 0);
  *link = next;
  if (value) {
    *link = pmo_alloc(pool, sizeof(struct entry) + strlen(key) + strlen(value) + 2);
    need(*link != 0);
    struct entry *entry = entry_at(*link);
    entry->next = next;
    strcpy(entry->text, key);
    strcpy(entry->text + strlen(key) + 1, value);
  }
  need((!old || pmo_free(old) == 0) && pmo_tx_commit() == 0);
}

int main(int argc, char **argv) {
  int put = argc == 4 && !strcmp(argv[1], "put"), get = argc == 3 && !strcmp(argv[1], "get");
  int del = argc == 3 && !strcmp(argv[1], "del"), list = argc == 2 && !strcmp(argv[1], "list");
  if (!put && !get && !del && !list) {
    fprintf(stderr, "usage: kv put KEY VALUE | get KEY | del KEY | list\n");
    return 2;
  }
  pmo_pool *pool = pmo_attach("kv-c", PMO_WRITE, NULL);
  if (!pool && errno == ENOENT) pool = pmo_create("kv-c", 0, 0600, NULL);
  need(pool != NULL);
  pmo_oid root = pmo_root(pool, BUCKETS * sizeof(pmo_oid));
  need(root != 0);
  pmo_oid *buckets = pmo_direct(root);

  int found = 1;
  if (list) {
    for (int bucket = 0; bucket < BUCKETS; bucket++)
      for (pmo_oid at = buckets[bucket]; at; at = entry_at(at)->next)
        printf("%s\t%s\n", entry_at(at)->text, value_of(entry_at(at)));
  } else {
    pmo_oid *link = find(buckets, argv[2]);
    found = put || *link;
    if (found && get) puts(value_of(entry_at(*link)));
    if (found && !get) replace(pool, link, argv[2], put ? argv[3] : NULL);
  }
  need(pmo_detach(pool) == 0);
  return !found;
}
