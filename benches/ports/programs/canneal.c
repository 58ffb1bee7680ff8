/* Places a chip's elements by simulated annealing: at each temperature, threads try swapping random
 * pairs, which reads and writes all over a large heap. The original swaps by racing atomics. Here
 * a step tries disjoint pairs, and applies the accepted swaps after a barrier. */
#include "port.h"

enum { ELEMENTS = 400000, SWAPS = 15000, STEPS = 128, FAN_IN = 5 };

typedef struct {
    int x, y;
} Location;

typedef struct Element {
    char name[32];
    struct Element **inputs, **outputs;
    long input_count, output_count;
    const Location *location;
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

static long wire_length(const Location *from, Element *const *ends, long number) {
    long sum = 0;
    for (long k = 0; k < number; k++) sum += abs(from->x - ends[k]->location->x) + abs(from->y - ends[k]->location->y);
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

static long common_divisor(long a, long b) { return b ? common_divisor(b, a % b) : a; }

static void *anneal(void *index) {
    long first = share(swaps, (intptr_t)index), end = share(swaps, (intptr_t)index + 1);
    Element **accepted = allocate(2 * (end - first), sizeof(Element *));
    double temperature = 2000;
    for (uint64_t step = 0; step < STEPS; step++, temperature /= 1.5) {
        /* All threads walk the elements by the same stride, which visits none twice. */
        uint64_t seed = mix(step);
        long start = below(&seed, count), stride, taken = 0;
        do stride = below(&seed, count);
        while (common_divisor(count, stride) != 1);
        for (long pair = first; pair < end; pair++) {
            Element *a = &elements[(start + pair * stride) % count];
            Element *b = &elements[(start + (swaps + pair) * stride) % count];
            long change = cost_at(a, b->location) + cost_at(b, a->location) - cost_at(a, a->location) -
                          cost_at(b, b->location);
            uint64_t luck = seed + pair;
            if (change < 0 || uniform(&luck) < exp(-change / temperature)) accepted[taken++] = a, accepted[taken++] = b;
        }
        pthread_barrier_wait(&barrier);
        for (long i = 0; i < taken; i += 2) {
            const Location *location = accepted[i]->location;
            accepted[i]->location = accepted[i + 1]->location;
            accepted[i + 1]->location = location;
        }
        pthread_barrier_wait(&barrier);
    }
    free(accepted);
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
    printf("%ld elements, routing cost from %ld to %ld\n", count, before, after);
}
