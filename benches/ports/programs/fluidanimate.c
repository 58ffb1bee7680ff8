/* A liquid falls in a box, by smoothed particle hydrodynamics. Particles lie in a grid of cells, of
 * which each thread has a slab. Each update of a particle in a cell beside another thread's takes a
 * lock of its own, and a frame has nine barriers. Lengths are in cells, and times in frames. */
#include "port.h"

#include "barrier.h"

enum { PARTICLES = 300000, FRAMES = 5, ROOM = 16, LOCKS = 128 };

static const float SPACING = 0.56f, REST_DENSITY = 3.6f, STIFFNESS = 0.004f, VISCOSITY = 0.02f, GRAVITY = 0.002f;

typedef struct {
    float at[3];
} Vector;

/* A cell with more than ROOM particles continues in another. */
typedef struct Cell {
    Vector place[ROOM], half_step[ROOM], speed[ROOM], force[ROOM];
    float density[ROOM];
    struct Cell *next;
} Cell;

typedef struct {
    Cell *cells, **last;
    int *counts;
} Grid;

typedef struct {
    Cell *cell;
    int index;
} Particle;

static int size[3], frames;
static long cell_count, *pairs;
static Grid grid, old;
static bool *is_border;
/* For each cell, the lock of its list. In a border cell, those of its particles follow. */
static pthread_mutex_t **locks;
static Barrier barrier = NEW_BARRIER;

#define EACH_AXIS for (int axis = 0; axis < 3; axis++)
#define EACH_CELL(cell, thread) for (long cell = slab(thread), end = slab(thread + 1); cell < end; cell++)
#define EACH_PARTICLE(it, in, number)                                    \
    for (Particle it = {&(in).cells[number], 0}; it.index < (in).counts[number]; \
         it.cell = ++it.index % ROOM ? it.cell : it.cell->next)
#define OF(it, field) (it).cell->field[(it).index % ROOM]

static long slab(long thread) { return share(size[2], thread) * size[1] * size[0]; }

static void lock(long cell, int which) {
    if (is_border[cell]) pthread_mutex_lock(&locks[cell][which]);
}

static void unlock(long cell, int which) {
    if (is_border[cell]) pthread_mutex_unlock(&locks[cell][which]);
}

static int lock_of(Particle particle) { return 1 + particle.index % (LOCKS - 1); }

static void put(Vector place, Vector half_step, Vector speed) {
    long cell = 0;
    for (int axis = 2; axis >= 0; axis--) cell = cell * size[axis] + (int)place.at[axis];
    lock(cell, 0);
    int index = grid.counts[cell]++;
    if (index && index % ROOM == 0) grid.last[cell] = grid.last[cell]->next = zeroed(1, sizeof(Cell));
    Particle particle = {grid.last[cell], index};
    unlock(cell, 0);
    OF(particle, place) = place, OF(particle, half_step) = half_step, OF(particle, speed) = speed;
}

static void clear(long cell) {
    for (Cell *more = grid.cells[cell].next, *next; more; more = next) next = more->next, free(more);
    grid.counts[cell] = 0, grid.cells[cell].next = NULL, grid.last[cell] = &grid.cells[cell];
}

/* The cell itself, and the half of its neighbours that come before it, unless they are empty. */
static int neighbours_of(long cell, long *found) {
    int count = 0, x = cell % size[0], y = cell / size[0] % size[1], z = cell / size[0] / size[1];
    for (int step = 0; step <= 13; step++) {
        int i = x + step % 3 - 1, j = y + step / 3 % 3 - 1, k = z + step / 9 - 1;
        long other = ((long)k * size[1] + j) * size[0] + i;
        if (i >= 0 && i < size[0] && j >= 0 && j < size[1] && k >= 0 && grid.counts[other]) found[count++] = other;
    }
    return count;
}

static void add_density(long cell, Particle particle, float amount) {
    lock(cell, lock_of(particle));
    OF(particle, density) += amount;
    unlock(cell, lock_of(particle));
}

static void add_force(long cell, Particle particle, Vector force, float sign) {
    lock(cell, lock_of(particle));
    EACH_AXIS OF(particle, force).at[axis] += sign * force.at[axis];
    unlock(cell, lock_of(particle));
}

/* Adds to the densities of each pair within reach, or to their forces. Counts the pairs. */
static inline long interact(long cell, bool forces) {
    long near[14], count = grid.counts[cell] ? neighbours_of(cell, near) : 0, found = 0;
    EACH_PARTICLE(a, grid, cell) {
        for (long *other = near; other < near + count; other++) EACH_PARTICLE(b, grid, *other) {
            if (*other == cell && b.index == a.index) break;
            Vector apart, force;
            float square = 0;
            EACH_AXIS apart.at[axis] = OF(a, place).at[axis] - OF(b, place).at[axis];
            EACH_AXIS square += apart.at[axis] * apart.at[axis];
            if (square >= 1) continue;
            found++;
            if (!forces) {
                float weight = (1 - square) * (1 - square) * (1 - square);
                add_density(cell, a, weight), add_density(*other, b, weight);
                continue;
            }
            float distance = sqrtf(fmaxf(square, 1e-6f)), closeness = 1 - distance;
            float pressure = STIFFNESS * (OF(a, density) + OF(b, density) - 2 * REST_DENSITY);
            EACH_AXIS {
                float drag = VISCOSITY * (OF(b, speed).at[axis] - OF(a, speed).at[axis]);
                float push = pressure * closeness * apart.at[axis] / distance;
                force.at[axis] = (push + drag) * closeness / (OF(a, density) * OF(b, density));
            }
            add_force(cell, a, force, 1), add_force(*other, b, force, -1);
        }
    }
    return found;
}

static void repel_from_walls(Particle particle) {
    EACH_AXIS {
        float next = OF(particle, place).at[axis] + OF(particle, half_step).at[axis];
        float depth = next < 0.1f ? 0.1f - next : fminf(0, size[axis] - 0.1f - next);
        if (depth != 0) OF(particle, force).at[axis] += 0.3f * (depth - OF(particle, speed).at[axis]);
    }
}

/* By leapfrog. Nothing moves further than to the next cell. */
static void advance(Particle particle) {
    EACH_AXIS {
        float before = OF(particle, half_step).at[axis];
        float after = fmaxf(-0.9f, fminf(0.9f, before + OF(particle, force).at[axis]));
        OF(particle, place).at[axis] += after;
        OF(particle, speed).at[axis] = (before + after) / 2, OF(particle, half_step).at[axis] = after;
    }
}

static void confine(Particle particle) {
    EACH_AXIS {
        float *place = &OF(particle, place).at[axis], inside = fmaxf(0, fminf(size[axis] - 0.01f, *place));
        if (inside != *place) *place = inside, OF(particle, half_step).at[axis] *= -1;
    }
}

static void *work(void *index) {
    long thread = (intptr_t)index;
    for (int frame = 0; frame < frames; frame++) {
        if (thread == 0) {
            Grid last = grid;
            grid = old, old = last;
        }
        meet(&barrier);
        EACH_CELL(cell, thread) clear(cell);
        meet(&barrier);
        EACH_CELL(cell, thread) EACH_PARTICLE(it, old, cell) put(OF(it, place), OF(it, half_step), OF(it, speed));
        meet(&barrier);
        EACH_CELL(cell, thread) EACH_PARTICLE(it, grid, cell) OF(it, density) = 0, OF(it, force) = (Vector){{0, -GRAVITY, 0}};
        meet(&barrier);
        EACH_CELL(cell, thread) pairs[thread] += interact(cell, false);
        meet(&barrier);
        EACH_CELL(cell, thread) EACH_PARTICLE(it, grid, cell) OF(it, density) += 1;
        meet(&barrier);
        EACH_CELL(cell, thread) pairs[thread] -= interact(cell, true);
        meet(&barrier);
        EACH_CELL(cell, thread) EACH_PARTICLE(it, grid, cell) repel_from_walls(it);
        meet(&barrier);
        EACH_CELL(cell, thread) EACH_PARTICLE(it, grid, cell) advance(it), confine(it);
        meet(&barrier);
    }
    return NULL;
}

static Grid new_grid(void) {
    return (Grid){zeroed(cell_count, sizeof(Cell)), zeroed(cell_count, sizeof(Cell *)), zeroed(cell_count, sizeof(int))};
}

int main(int argc, char **argv) {
    begin(argc, argv, NULL);
    /* A larger input has more frames, and a smaller one fewer particles. */
    long count = scale < 100 ? scaled(PARTICLES) : PARTICLES, side = ceil(cbrt(count));
    frames = scale < 100 ? FRAMES : scaled(FRAMES);
    size[2] = side * SPACING + 2, size[0] = 1.3 * size[2], size[1] = 1.6 * size[2];
    cell_count = (long)size[0] * size[1] * size[2];
    CHECK(size[2] >= threads);
    grid = new_grid(), old = new_grid();
    pairs = zeroed(threads, sizeof(long));
    is_border = zeroed(cell_count, sizeof(bool)), locks = allocate(cell_count, sizeof *locks);
    for (long thread = 1, layer = size[0] * size[1]; thread < threads; thread++)
        memset(is_border + slab(thread) - layer, true, 2 * layer);
    for (long cell = 0; cell < cell_count; cell++) {
        int number = is_border[cell] ? LOCKS : 1;
        locks[cell] = allocate(number, sizeof(pthread_mutex_t));
        for (int i = 0; i < number; i++) pthread_mutex_init(&locks[cell][i], NULL);
        clear(cell);
    }
    uint64_t seed = 19;
    double height = 0;
    for (long i = 0; i < count; i++) {
        Vector place = {{i % side, i / side / side, i / side % side}}, still = {{0}};
        EACH_AXIS place.at[axis] = 1 + SPACING * (place.at[axis] + 0.2f * uniform(&seed));
        put(place, still, still);
        height += place.at[1];
    }
    in_threads(threads, work);

    /* Each pair pulls both ways alike, so a lost update would show as a force on the whole. */
    long found = 0;
    double sideways = 0, fall = height;
    for (long cell = 0; cell < cell_count; cell++)
        EACH_PARTICLE(it, grid, cell) found++, fall -= OF(it, place).at[1], sideways += OF(it, half_step).at[2];
    for (int thread = 0; thread < threads; thread++) CHECK(pairs[thread] == 0);
    CHECK(found == count && fall > 0 && fabs(sideways) < (frames > FRAMES ? 1e-4 * count : 1e-3));
    printf("%ld particles, %d frames, fallen by %.2f\n", found, frames, fall / count);
}
