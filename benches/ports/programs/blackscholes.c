/* Prices European options by the Black-Scholes formula, a hundred times over as in PARSEC. */
#include "port.h"

enum { PAIRS = 250000, RUNS = 100 };

typedef struct {
    float spot, strike, rate, volatility, years;
    bool is_put;
} Option;

static long count;
static Option *options;
static float *prices;

/* The normal distribution function, by the polynomial of Abramowitz and Stegun, 26.2.17. */
static float normal(float x) {
    float t = 1 / (1 + 0.2316419f * fabsf(x));
    float series = t * (0.31938153f + t * (-0.35656378f + t * (1.7814779f + t * (-1.821256f + t * 1.3302744f))));
    float tail = 0.39894228f * expf(-x * x / 2) * series;
    return x < 0 ? tail : 1 - tail;
}

static float discounted_strike(const Option *o) { return o->strike * expf(-o->rate * o->years); }

static float price(const Option *o) {
    float spread = o->volatility * sqrtf(o->years), sign = o->is_put ? -1 : 1;
    float d = (logf(o->spot / o->strike) + o->rate * o->years) / spread + spread / 2;
    return sign * (o->spot * normal(sign * d) - discounted_strike(o) * normal(sign * (d - spread)));
}

static void *work(void *index) {
    long first = share(count, (intptr_t)index), end = share(count, (intptr_t)index + 1);
    for (int run = 0; run < RUNS; run++)
        for (long i = first; i < end; i++) prices[i] = price(&options[i]);
    return NULL;
}

int main(int argc, char **argv) {
    begin(argc, argv, NULL);
    uint64_t seed = 17;
    count = 2 * scaled(PAIRS);
    options = allocate(count, sizeof(Option)), prices = allocate(count, sizeof(float));
    for (Option *call = options; call < options + count; call += 2) {
        call->spot = 40 + 60 * uniform(&seed), call->strike = 40 + 60 * uniform(&seed);
        call->rate = 0.1 * uniform(&seed), call->volatility = 0.05 + 0.6 * uniform(&seed);
        call->years = 0.05 + uniform(&seed), call->is_put = false;
        call[1] = *call, call[1].is_put = true;
    }
    in_threads(threads, work);

    double total = 0;
    for (long i = 0; i < count; i += 2) {
        /* A call less its put is worth the share less the strike. */
        CHECK(fabsf(prices[i] - prices[i + 1] - options[i].spot + discounted_strike(&options[i])) < 1e-3f);
        total += prices[i] + prices[i + 1];
    }
    printf("%ld options, worth %.4f\n", count, total);
}
