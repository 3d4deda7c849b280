/* SPDX-License-Identifier: Apache-2.0 */
#include "random.h"

#include <math.h>

#include "common.h"

/* Past this many terms, the Euler-Maclaurin formula gives the rest of the sum to 12 digits. */
enum {
    EXACT_TERMS = 256
};

/* (x^power - 1) / power, which tends to log(x) as theta nears 1 and the power 0. */
static double power_growth(double x, double power)
{
    return power == 0 ? log(x) : expm1(power * log(x)) / power;
}

/* The sum of i^-theta for i in (@from, @to], with both at least EXACT_TERMS. */
static double zeta_tail(uint64_t from, uint64_t to, double theta)
{
    double a = (double)from;
    double b = (double)to;
    double at_a = pow(a, -theta);
    double at_b = pow(b, -theta);

    return a * at_a * power_growth(b / a, 1 - theta) + (at_b - at_a) / 2 +
           theta * (at_a / a - at_b / b) / 12;
}

double zeta(uint64_t items, double theta)
{
    double sum = 0;

    for (uint64_t i = 1; i <= min_u64(items, EXACT_TERMS); i++)
        sum += pow((double)i, -theta);
    return items > EXACT_TERMS ? sum + zeta_tail(EXACT_TERMS, items, theta) : sum;
}

void zipf_init(struct zipf *zipf, uint64_t items, double theta)
{
    *zipf = (struct zipf){.theta = theta, .zeta2 = zeta(2, theta)};
    zipf_resize(zipf, items);
}

void zipf_resize(struct zipf *zipf, uint64_t items)
{
    if (items == zipf->items)
        return;
    if (min_u64(items, zipf->items) >= EXACT_TERMS)
        zipf->zeta += zeta_tail(zipf->items, items, zipf->theta);
    else
        zipf->zeta = zeta(items, zipf->theta);
    zipf->items = items;
    /* Gray's eta over 1 - theta, which stays finite at theta = 1. */
    if (items > 2)
        zipf->eta =
            -power_growth(2 / (double)items, 1 - zipf->theta) / (1 - zipf->zeta2 / zipf->zeta);
}

uint64_t zipf_next(const struct zipf *zipf, struct random *random)
{
    double u = random_unit(random);
    double power = 1 - zipf->theta;
    double step = zipf->eta * (u - 1);
    double share;

    if (u * zipf->zeta < 1)
        return 0;
    if (u * zipf->zeta < zipf->zeta2)
        return 1;
    share = power == 0 ? exp(step) : pow(1 + power * step, 1 / power);
    return min_u64((uint64_t)((double)zipf->items * share), zipf->items - 1);
}

uint64_t fnv_hash(uint64_t number)
{
    uint64_t hash = 0xcbf29ce484222325ULL;

#pragma GCC unroll 8
    for (int i = 0; i < 8; i++, number >>= 8)
        hash = (hash ^ (number & 0xff)) * 1099511628211ULL;
    return hash >> 63 ? -hash : hash;
}
