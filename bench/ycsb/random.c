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
    zipf->scale = (double)items;
    /* Gray's eta over 1 - theta, which stays finite at theta = 1. */
    if (items > 2)
        zipf->eta =
            -power_growth(2 / (double)items, 1 - zipf->theta) / (1 - zipf->zeta2 / zipf->zeta);
}

static __attribute__((noinline)) uint64_t rank_by_pow(const struct zipf *zipf, double step)
{
    double power = 1 - zipf->theta;
    double share = power == 0 ? exp(step) : pow(1 + power * step, 1 / power);

    return min_u64((uint64_t)(zipf->scale * share), zipf->items - 1);
}

static double hundredth_power(double x)
{
    double x4 = (x * x) * (x * x);
    double x8 = x4 * x4;
    double x32 = (x8 * x8) * (x8 * x8);

    return x32 * x32 * x32 * x4;
}

uint64_t zipf_next(const struct zipf *zipf, struct random *random)
{
    double u = random_unit(random);
    double step = zipf->eta * (u - 1);
    double rank;

    if (u * zipf->zeta < zipf->zeta2)
        return u * zipf->zeta >= 1;
    if (zipf->theta < USUAL_THETA || zipf->theta > USUAL_THETA)
        return rank_by_pow(zipf, step);
    /* This is within 10^-13 of what pow() gives, so it has the same whole part unless that is near.
     */
    rank = zipf->scale * hundredth_power(1 + (1 - USUAL_THETA) * step);
    if ((int64_t)(rank * (1 - 1e-12)) != (int64_t)(rank * (1 + 1e-12)))
        return rank_by_pow(zipf, step);
    return (uint64_t)(int64_t)rank;
}
