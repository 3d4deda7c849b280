/* The masked atomics as rdma.h words them, a bit at a time, sharing no trick with the library. */
#include "suite.h"

static unsigned bit(const uint64_t *words, size_t index)
{
    return words[index / 64] >> index % 64 & 1;
}

static void set_bit(uint64_t *words, size_t index, uint64_t value)
{
    words[index / 64] &= ~(1ULL << index % 64);
    words[index / 64] |= value << index % 64;
}

void model_cas(void *memory, size_t words, const uint64_t *expect, const uint64_t *desired,
               const uint64_t *compare_mask, const uint64_t *swap_mask)
{
    uint64_t value[2];
    bool plain = true;

    memcpy(value, memory, words * 8);
    for (size_t i = 0; i < words; i++)
        plain &= !compare_mask[i] && !swap_mask[i];
    for (size_t i = 0; i < words * 64; i++) {
        if ((plain || bit(compare_mask, i)) && bit(value, i) != bit(expect, i))
            return;
    }
    for (size_t i = 0; i < words * 64; i++) {
        if (plain || bit(swap_mask, i))
            set_bit(value, i, bit(desired, i));
    }
    memcpy(memory, value, words * 8);
}

void model_faa(void *memory, size_t words, const uint64_t *add, const uint64_t *boundary)
{
    uint64_t value[2];
    unsigned carry = 0;

    memcpy(value, memory, words * 8);
    for (size_t i = 0; i < words * 64; i++) {
        unsigned sum = bit(value, i) + bit(add, i) + carry;

        set_bit(value, i, sum % 2);
        carry = bit(boundary, i) || i == 63 ? 0 : sum / 2;
    }
    memcpy(memory, value, words * 8);
}

/* Equal to the word at @memory, equal only where compared, or wrong in one bit. */
static uint64_t draw_expect(struct rng *rng, const void *memory, uint64_t compare_mask)
{
    uint64_t value;

    memcpy(&value, memory, sizeof(value));
    switch (rng_below(rng, 4)) {
    case 0:
        return value;
    case 1:
        return value ^ 1ULL << rng_below(rng, 64);
    default:
        return value ^ (rng_next(rng) & ~compare_mask);
    }
}

/* A masked CAS is refused if it has an @operand and only the @other mask. */
static void drop_unmasked(size_t words, uint64_t *operand, const uint64_t *mask,
                          const uint64_t *other)
{
    if (!(mask[0] | mask[words - 1]) && (other[0] | other[words - 1]))
        memset(operand, 0, words * 8);
}

void draw_cas(struct rng *rng, struct rdmx_cas *cas, void *memory)
{
    bool plain = rng_one_in(rng, 6);

    cas->compare_mask = plain ? 0 : rng_mask(rng);
    cas->swap_mask = plain ? 0 : rng_mask(rng);
    cas->expect = draw_expect(rng, memory, plain ? UINT64_MAX : cas->compare_mask);
    cas->desired = rng_mask(rng);
    drop_unmasked(1, &cas->expect, &cas->compare_mask, &cas->swap_mask);
    drop_unmasked(1, &cas->desired, &cas->swap_mask, &cas->compare_mask);
    model_cas(memory, 1, &cas->expect, &cas->desired, &cas->compare_mask, &cas->swap_mask);
}

void draw_faa(struct rng *rng, struct rdmx_faa *faa, void *memory)
{
    faa->add = rng_mask(rng);
    faa->boundary = rng_mask(rng);
    model_faa(memory, 1, &faa->add, &faa->boundary);
}

void draw_wide_cas(struct rng *rng, struct rdmx_wide_cas *cas, void *memory)
{
    bool plain = rng_one_in(rng, 6);

    for (size_t i = 0; i < 2; i++) {
        cas->compare_mask[i] = plain ? 0 : rng_mask(rng);
        cas->swap_mask[i] = plain ? 0 : rng_mask(rng);
        cas->expect[i] =
            draw_expect(rng, (char *)memory + 8 * i, plain ? UINT64_MAX : cas->compare_mask[i]);
        cas->desired[i] = rng_mask(rng);
    }
    drop_unmasked(2, cas->expect, cas->compare_mask, cas->swap_mask);
    drop_unmasked(2, cas->desired, cas->swap_mask, cas->compare_mask);
    model_cas(memory, 2, cas->expect, cas->desired, cas->compare_mask, cas->swap_mask);
}

void draw_wide_faa(struct rng *rng, struct rdmx_wide_faa *faa, void *memory)
{
    for (size_t i = 0; i < 2; i++) {
        faa->add[i] = rng_mask(rng);
        faa->boundary[i] = rng_mask(rng);
    }
    model_faa(memory, 2, faa->add, faa->boundary);
}
