/* Prices swaptions by Monte Carlo simulation of forward rates in the Heath-Jarrow-Morton model.
 * Threads share out the swaptions. As in PARSEC, each block of trials allocates its matrices. */
#include "port.h"

enum { SWAPTIONS = 64, TRIALS = 28000, BLOCK = 16, STEPS = 11, FACTORS = 3, EXPIRY = 4 };

static const double STEP = 0.5; /* years */

typedef struct {
    double strike, forwards[STEPS], volatilities[FACTORS][STEPS], drifts[STEPS];
    double price, bond; /* results; the bond pays 1 at the last step */
} Swaption;

static Swaption *swaptions;

static double gaussian(uint64_t *seed) {
    double radius = sqrt(-2 * log(uniform(seed)));
    return radius * cos(2 * M_PI * uniform(seed));
}

static void invent(Swaption *swaption, uint64_t *seed) {
    *swaption = (Swaption){.strike = 0.08 + 0.04 * uniform(seed)};
    double level = 0.08 + 0.02 * uniform(seed), sums[FACTORS] = {0};
    for (int term = 0; term < STEPS; term++) {
        swaption->forwards[term] = level + 0.003 * term;
        swaption->volatilities[0][term] = 0.01;
        swaption->volatilities[1][term] = 0.01 * exp(-0.1 * term);
        swaption->volatilities[2][term] = 0.001 - 0.00025 * term;
        /* The drift that leaves no arbitrage. */
        for (int factor = 0; factor < FACTORS; factor++) {
            double volatility = swaption->volatilities[factor][term];
            swaption->drifts[term] += volatility * (sums[factor] + volatility / 2) * STEP;
            sums[factor] += volatility;
        }
    }
}

static void simulate_block(Swaption *swaption, uint64_t *seed) {
    double(*shocks)[STEPS][FACTORS] = allocate(BLOCK, sizeof *shocks);
    double(*paths)[STEPS][STEPS] = allocate(BLOCK, sizeof *paths);
    for (int trial = 0; trial < BLOCK; trial++)
        for (int step = 1; step < STEPS; step++)
            for (int factor = 0; factor < FACTORS; factor++) shocks[trial][step][factor] = gaussian(seed) * sqrt(STEP);
    for (int trial = 0; trial < BLOCK; trial++) {
        double(*rates)[STEPS] = paths[trial], interest = 0, interest_at_expiry = 0, annuity = 0, bond = 1;
        memcpy(rates[0], swaption->forwards, sizeof rates[0]);
        for (int step = 1; step < STEPS; step++)
            for (int term = 0; step + term < STEPS; term++) {
                rates[step][term] = rates[step - 1][term + 1] + swaption->drifts[term] * STEP;
                for (int factor = 0; factor < FACTORS; factor++)
                    rates[step][term] += swaption->volatilities[factor][term] * shocks[trial][step][factor];
            }
        for (int step = 0; step < STEPS; step++) {
            if (step == EXPIRY) interest_at_expiry = interest;
            interest += rates[step][0] * STEP;
        }
        for (int term = 0; EXPIRY + term < STEPS; term++) annuity += STEP * (bond *= exp(-rates[EXPIRY][term] * STEP));
        swaption->price += exp(-interest_at_expiry) * fmax(0, 1 - bond - swaption->strike * annuity);
        swaption->bond += exp(-interest);
    }
    free(shocks), free(paths);
}

static void *work(void *index) {
    long blocks = scaled(TRIALS / BLOCK);
    for (long i = share(SWAPTIONS, (intptr_t)index); i < share(SWAPTIONS, (intptr_t)index + 1); i++) {
        uint64_t seed = mix(i);
        for (long block = 0; block < blocks; block++) simulate_block(&swaptions[i], &seed);
        swaptions[i].price /= blocks * BLOCK, swaptions[i].bond /= blocks * BLOCK;
    }
    return NULL;
}

int main(int argc, char **argv) {
    begin(argc, argv, NULL);
    uint64_t seed = 18;
    swaptions = allocate(SWAPTIONS, sizeof(Swaption));
    for (int i = 0; i < SWAPTIONS; i++) invent(&swaptions[i], &seed);
    in_threads(threads, work);

    double total = 0;
    for (Swaption *swaption = swaptions; swaption < swaptions + SWAPTIONS; swaption++) {
        /* The simulation must give back today's price of the bond. */
        double interest = 0;
        for (int term = 0; term < STEPS; term++) interest += swaption->forwards[term] * STEP;
        CHECK(fabs(swaption->bond * exp(interest) - 1) < 0.03 && swaption->price > 0);
        total += swaption->price;
    }
    printf("%d swaptions, worth %.9f\n", SWAPTIONS, total);
}
