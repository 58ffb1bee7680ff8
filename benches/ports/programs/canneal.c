/* Places a chip's elements by simulated annealing: at each temperature, threads try swapping random
 * pairs, which reads and writes all over a large heap. Locations are atomic pointers, which threads
 * swap without a lock, so the cost that they reach varies from run to run. */
#include "port.h"

#include <stdatomic.h>

enum { ELEMENTS = 400000, SWAPS = 15000, STEPS = 128, FAN_IN = 5 };

typedef struct {
    int x, y;
} Location;

typedef struct Element {
    char name[32];
    struct Element **inputs, **outputs;
    long input_count, output_count;
    const Location *_Atomic location; /* null during a swap */
} Element;

static long count, swaps;
static Element *elements;
static Location *locations;
static pthread_barrier_t barrier;

static void build_netlist(void) {
    uint64_t seed = 6;
    int width = ceil(sqrt(count));
    elements = zeroed(count, sizeof(Element)), locations = allocate(count, sizeof(Location));
    for (long i = 0; i < count; i++) {
        Element *element = &elements[i];
        sprintf(element->name, "e%d", (int)i);
        locations[i] = (Location){i % width, i / width};
        element->location = &locations[i];
        element->input_count = 1 + below(&seed, 2 * FAN_IN - 1);
        element->inputs = allocate(element->input_count, sizeof(Element *));
        for (long k = 0; k < element->input_count; k++) {
            Element *source = element->inputs[k] = &elements[below(&seed, count)];
            source->outputs = with_room(source->outputs, source->output_count, sizeof(Element *));
            source->outputs[source->output_count++] = element;
        }
    }
}

static const Location *where(const Element *element) {
    const Location *location;
    while (!(location = atomic_load_explicit(&element->location, memory_order_acquire))) {}
    return location;
}

static const Location *replace(Element *element, const Location *new) {
    for (;;) {
        const Location *old = where(element);
        if (atomic_compare_exchange_weak(&element->location, &old, new)) return old;
    }
}

/* The lower of the two is emptied first, so no two swaps wait for each other. */
static void swap(Element *a, Element *b) {
    Element *low = a < b ? a : b, *high = a < b ? b : a;
    atomic_store_explicit(&low->location, replace(high, replace(low, NULL)), memory_order_release);
}

static long wire_length(const Location *from, Element *const *ends, long number) {
    long sum = 0;
    for (long k = 0; k < number; k++) {
        const Location *to = where(ends[k]);
        sum += abs(from->x - to->x) + abs(from->y - to->y);
    }
    return sum;
}

static long cost_at(const Element *element, const Location *at) {
    return wire_length(at, element->inputs, element->input_count) +
           wire_length(at, element->outputs, element->output_count);
}

static long routing_cost(void) {
    long sum = 0;
    for (Element *e = elements; e < elements + count; e++) sum += wire_length(e->location, e->inputs, e->input_count);
    return sum;
}

static void *anneal(void *index) {
    uint64_t seed = mix((intptr_t)index);
    double temperature = 2000;
    Element *a, *b = &elements[below(&seed, count)];
    for (int step = 0; step < STEPS; step++, temperature /= 1.5) {
        for (long tries = 0; tries < swaps / threads; tries++) {
            for (a = b; a == b;) b = &elements[below(&seed, count)];
            const Location *of_a = where(a), *of_b = where(b);
            long change = cost_at(a, of_b) + cost_at(b, of_a) - cost_at(a, of_a) - cost_at(b, of_b);
            if (change < 0 || uniform(&seed) < exp(-change / temperature)) swap(a, b);
        }
        pthread_barrier_wait(&barrier);
    }
    return NULL;
}

int main(int argc, char **argv) {
    begin(argc, argv, NULL);
    count = scaled(ELEMENTS), swaps = scaled(SWAPS);
    build_netlist();
    long before = routing_cost();
    pthread_barrier_init(&barrier, NULL, threads);
    in_threads(threads, anneal);

    long after = routing_cost();
    bool *occupied = zeroed(count, sizeof(bool));
    for (long i = 0; i < count; i++) {
        CHECK(!occupied[elements[i].location - locations]);
        occupied[elements[i].location - locations] = true;
    }
    CHECK(after < before * 0.9);
    printf("%ld elements, routing cost down from %ld\n", count, before);
}
