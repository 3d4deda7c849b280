/* The list of liberties at the end of a run, and the verdict of --explain. */
#include <inttypes.h>
#include <stdlib.h>

#include "explain/incident.h"

#define LISTED_LIKELY 8
#define LISTED_OTHERS 4
#define LISTED_FRAMES 4
#define ALL_FRAMES    12

static const struct {
    const char *victim, *other;
} phrases[] = {
    [LOST_WRITE] = {"was lost", "inside"},
    [LATE_SOURCE] = {"read its source after the program had changed it", "behind"},
    [TORN_READ] = {"was torn", "by"},
    [PASSED] = {"was passed", "by"},
};

/* Believed before grave before the rest, and then by kind and by number. */
static int compare(const void *left, const void *right)
{
    const struct tally *one = left, *other = right;
    const int64_t keys[] = {
        !one->believed - !other->believed,
        !one->grave - !other->grave,
        (int)one->example.liberty - (int)other->example.liberty,
        (int64_t)(other->believed - one->believed),
        (int64_t)(other->count - one->count),
        (int64_t)(one->example.number - other->example.number),
    };

    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (keys[i])
            return keys[i] < 0 ? -1 : 1;
    return 0;
}

static const char *article(const struct party *party)
{
    return party->name[0] == 'F' ? "an" : "a";
}

static void list_party(const char *before, const struct party *party)
{
    fprintf(stderr, "%10s%s %s at ", "", before, party->name);
    stack_print(party->origin.stack, LISTED_FRAMES, " < ", stderr);
    fputc('\n', stderr);
}

static void list_tally(const struct tally *tally)
{
    const struct incident *example = &tally->example;

    fprintf(stderr, "%8" PRIu64 "  %s %s %s", tally->count, article(&example->victim),
            example->victim.name, phrases[example->liberty].victim);
    if (example->liberty == TORN_READ && tally->believed)
        fprintf(stderr, ", and %" PRIu64 " of these were not read again", tally->believed);
    else if (example->liberty == PASSED && tally->grave)
        fprintf(stderr, ", in %" PRIu64 " of these with a store in between", tally->grave);
    fputc('\n', stderr);
    list_party("the", &example->victim);
    if (example->other.serial)
        list_party(phrases[example->liberty].other, &example->other);
}

static void list_group(const char *title, const struct tally *tallies, size_t count, size_t most)
{
    if (count)
        say("%s", title);
    for (size_t i = 0; i < MIN(count, most); i++)
        list_tally(&tallies[i]);
    if (count > most)
        fprintf(stderr, "%10sand %zu more pairs of call sites\n", "", count - most);
}

void list_tallies(const struct sim *sim)
{
    size_t count = 0, likely = 0;
    struct tally *tallies = NULL;
    const struct tally *tally;

    SLIST_FOREACH(tally, &sim->liberties->tallies, link) {
        tallies = resize(tallies, count + 1, sizeof(*tallies));
        tallies[count++] = *tally;
        likely += !!tally->believed;
    }
    if (!count)
        return;
    qsort(tallies, count, sizeof(*tallies), compare);
    list_group("likely culprits:", tallies, likely, LISTED_LIKELY);
    list_group("liberties that a correct program allows for:", tallies + likely, count - likely,
               LISTED_OTHERS);
    fflush(stderr);
    free(tallies);
}

static double seconds(const struct sim *sim, uint64_t time_ns)
{
    return (double)(time_ns - sim->started_ns) / SECOND;
}

static void print_party(const struct sim *sim, const struct party *party, FILE *out)
{
    fprintf(out, "\n  The %s, posted at %.9f s by thread %d of %s[%d] on QP %#" PRIx32 ":\n",
            party->name, seconds(sim, party->posted_ns), party->origin.thread, party->process->name,
            party->process->pid, party->qp_number);
    if (party->length)
        fprintf(out,
                "    %" PRIu64 " byte%s at offset %#" PRIx64 " of the %sregion %#" PRIx32
                " of %s[%d]\n",
                party->length, party->length == 1 ? "" : "s", party->place.region_offset,
                party->place.on_chip ? "on-chip " : "", party->rkey, party->place.process->name,
                party->place.process->pid);
    fputs("    at ", out);
    stack_print(party->origin.stack, ALL_FRAMES, "\n    from ", out);
    fputc('\n', out);
}

static void print_bytes(const struct incident *tear, uint32_t pieces, const char *age, FILE *out)
{
    const char *before = "";

    fprintf(out, "    %s: bytes ", age);
    for (uint64_t piece = 0, end; piece < MAX_PIECES; piece = end + 1) {
        for (end = piece; end < MAX_PIECES && pieces >> end & 1;)
            end++;
        if (end == piece)
            continue;
        fprintf(out, "%s%" PRIu64 " to %" PRIu64, before,
                piece ? piece * tear->piece_bytes - tear->piece_skew : 0,
                MIN(end * tear->piece_bytes - tear->piece_skew, tear->victim.length) - 1);
        before = ", ";
    }
    fputc('\n', out);
}

static void print_incident(const struct sim *sim, const struct incident *incident, FILE *out)
{
    fprintf(out, "at %.9f s, %s %s %s", seconds(sim, incident->time_ns), article(&incident->victim),
            incident->victim.name, phrases[incident->liberty].victim);
    if (incident->other.serial)
        fprintf(out, "%s %s %s %s", incident->liberty == LATE_SOURCE ? "," : "",
                phrases[incident->liberty].other, article(&incident->other), incident->other.name);
    fputs(".\n", out);
    print_party(sim, &incident->victim, out);
    if (incident->liberty == TORN_READ) {
        print_bytes(incident, incident->old_pieces, "old", out);
        print_bytes(incident, incident->new_pieces, "new", out);
    } else if (incident->liberty == LATE_SOURCE) {
        fprintf(out, "    changed: bytes %" PRIu64 " to %" PRIu64 " of its source\n",
                incident->first_changed, incident->last_changed);
    }
    if (incident->other.serial)
        print_party(sim, &incident->other, out);
    if (incident->writer.serial && incident->writer.serial != incident->other.serial) {
        fputs("\n  A store came between the two, which only the first saw.\n", out);
        print_party(sim, &incident->writer, out);
    }
}

static bool involves(const struct incident *incident, const struct party *party)
{
    return incident->victim.serial == party->serial || incident->other.serial == party->serial;
}

/*
 * A pass is known only when it is over, and cannot be undone, so a guilty one may lie on either
 * side of the cut. And where a READ was both passed and torn, a fence would have shown the tear.
 */
static const struct incident *find_guilty(const struct liberties *liberties)
{
    uint64_t cut = liberties->rerun->cut, number = (cut + 1) / 2;
    const struct incident *at_cut = cut % 2 ? NULL : &liberties->recent[number % RECENT_INCIDENTS];
    const struct incident *guilty = at_cut;

    if (at_cut && at_cut->liberty != TORN_READ && at_cut->liberty != PASSED)
        return at_cut;
    for (uint64_t n = number - MIN(number, RECENT_INCIDENTS / 2 - 1);
         n < number + RECENT_INCIDENTS / 2; n++) {
        const struct incident *pass = &liberties->recent[n % RECENT_INCIDENTS];

        if (!n || pass->number != n || pass->liberty != PASSED ||
            (at_cut ? !involves(pass, &at_cut->victim) : n < number))
            continue;
        if (pass->grave)
            return pass;
        guilty = guilty ? guilty : pass;
    }
    return guilty;
}

void print_verdict(const struct sim *sim)
{
    const struct incident *guilty = find_guilty(sim->liberties);
    FILE *out = sim->liberties->rerun->verdict;
    bool sure = guilty && (guilty->liberty != PASSED || guilty->grave);

    if (sure)
        fputs("rdmx sim: the command fails because ", out);
    else
        fprintf(out,
                "rdmx sim: no torn READ, lost WRITE or late source explains the failure, which is "
                "settled by %.9f s.\n  It comes from the order of the program's own threads or "
                "requests, such as a missing lock.\n%s",
                seconds(sim, sim->liberties->tamed_ns), guilty ? "  Just then, " : "");
    if (guilty)
        print_incident(sim, guilty, out);
    fflush(out);
}
