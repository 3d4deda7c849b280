#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "kernel.h"

static void sim_init(struct sim *sim)
{
    TAILQ_INIT(&sim->processes);
    TAILQ_INIT(&sim->departed);
    TAILQ_INIT(&sim->busy_qps);
    table_init(&sim->objects, 1, MAX_OBJECTS);
    /* Low QP numbers belong to management, and index 1 would form the list terminator's key. */
    table_init(&sim->qps, 0x100, MAX_QPS);
    table_init(&sim->keys, 0x100, MAX_KEYS);
    sim->page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    sim->started_ns = sim->now_ns = clock_ns();
    for (unsigned i = 0; i < sim->options.devices; i++)
        device_init(sim, i);
}

/* So that no file of ours takes a closed one's number. The command still finds it closed. */
static void hold_standard_descriptors(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/", O_PATH | O_CLOEXEC) < 0)
            die("cannot open /");
}

static int conclude(struct sim *sim)
{
    bool written = report_close(sim);

    if (sim->exit_status)
        return sim->exit_status;
    if (!sim->violations || sim->options.allow_violations)
        return written ? EXIT_SUCCESS : EXIT_FAILURE;
    fprintf(stderr,
            "rdmx sim: the command succeeded, but with %" PRIu64 " violation%s; if that is on "
            "purpose, pass --allow-violations\n",
            sim->violations, sim->violations == 1 ? "" : "s");
    return EXIT_VIOLATION;
}

int main(int argc, char **argv)
{
    static struct sim sim;

    hold_standard_descriptors();
    /* Keeps each report in one piece beside the programs' own output. */
    setvbuf(stderr, NULL, _IOFBF, BUFSIZ);
    options_parse(argc, argv, &sim.options);
    if (sim.options.control)
        return control_send(sim.options.control);

    report_open(&sim);
    sim_init(&sim);
    folder_create(&sim);
    server_open(&sim);
    control_open(&sim);
    command_start(&sim);
    server_run(&sim);
    folder_remove(&sim);
    return conclude(&sim);
}
