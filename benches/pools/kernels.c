/* kernels KERNEL MEMORY: runs lu, convolution or multiply at the sizes of the paper on persistent
 * memory objects, in "volatile" memory or a "plain" or "encrypted" pool. After each step of the
 * outer loop it calls psync if one is due, four times a second. Prints the seconds in all, the
 * seconds in psync, the number of psyncs and a digest of the result. */
#include "timing.h"

static pmo_pool *pool;
static double started, due, in_psync;
static int psyncs;

/* `count` numbers; the caller fills them, so every page exists before the clock starts. */
static void *matrix(size_t count, size_t size) {
  void *memory = pool ? pmo_direct(pmo_alloc(pool, count * size)) : aligned_alloc(4096, count * size);
  NEED(memory);
  return memory;
}

static void start(void) {
  NEED(!pool || !pmo_psync(pool));
  started = seconds();
  due = started + 0.25;
}

static void step_done(int last) {
  double now = seconds();
  if (!pool || (now < due && !last)) return;
  NEED(!pmo_psync(pool));
  in_psync += seconds() - now;
  psyncs++;
  due = now + 0.25;
}

static double lu(void) {
  enum { N = 3584 };
  double(*a)[N] = matrix(N * N, sizeof **a);
  for (int i = 0; i < N; i++)
    for (int j = 0; j < N; j++) a[i][j] = next_random() % 100 + (i == j) * 100 * N;
  start();
  for (int k = 0; k < N; k++) {
    for (int i = k + 1; i < N; i++) {
      double factor = a[i][k] /= a[k][k];
      for (int j = k + 1; j < N; j++) a[i][j] -= factor * a[k][j];
    }
    step_done(k == N - 1);
  }
  return a[N - 1][N - 1];
}

static double convolution(void) {
  enum { ROWS = 4096, COLUMNS = 128, PASSES = 4000 };
  unsigned(*in)[COLUMNS] = matrix(ROWS * COLUMNS, sizeof **in), (*out)[COLUMNS] = matrix(ROWS * COLUMNS, sizeof **in);
  for (int i = 0; i < ROWS; i++)
    for (int j = 0; j < COLUMNS; j++) in[i][j] = out[i][j] = next_random();
  start();
  for (int pass = 0; pass < PASSES; pass++) {
    for (int i = 1; i < ROWS - 1; i++)
      for (int j = 1; j < COLUMNS - 1; j++) {
        unsigned sum = 0;
        for (int k = 0; k < 9; k++) sum += (2 * k + 3) * in[i + k / 3 - 1][j + k % 3 - 1];
        out[i][j] = sum;
      }
    void *done = out;
    out = in;
    in = done;
    step_done(pass == PASSES - 1);
  }
  return in[ROWS / 2][COLUMNS / 2];
}

static double multiply(void) {
  enum { N = 3072, TILE = 64 };
  unsigned(*a)[N] = matrix(N * N, sizeof **a), (*b)[N] = matrix(N * N, sizeof **a), (*c)[N] = matrix(N * N, sizeof **a);
  for (int i = 0; i < N; i++)
    for (int j = 0; j < N; j++) a[i][j] = next_random(), b[i][j] = next_random(), c[i][j] = 1;
  start();
  for (int rows = 0; rows < N; rows += TILE) {
    for (int inner = 0; inner < N; inner += TILE) {
      for (int columns = 0; columns < N; columns += TILE)
        for (int i = rows; i < rows + TILE; i++)
          for (int k = inner; k < inner + TILE; k++)
            for (int j = columns; j < columns + TILE; j++) c[i][j] += a[i][k] * b[k][j];
      step_done(rows == N - TILE && inner == N - TILE);
    }
  }
  return c[N - 1][N - 1];
}

int main(int argc, char **argv) {
  NEED(argc == 3);
  if (strcmp(argv[2], "volatile"))
    NEED(pool = pmo_create("pool", 0, 0600, strcmp(argv[2], "encrypted") ? NULL : KEY));
  double digest = !strcmp(argv[1], "lu") ? lu() : !strcmp(argv[1], "multiply") ? multiply() : convolution();
  printf("%f %f %d %f\n", seconds() - started, in_psync, psyncs, digest);
}
