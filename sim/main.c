#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "cm.h"
#include "explain/explain.h"
#include "schedule/schedule.h"
#include "timing/timing.h"

/* Virtual time starts on 1 January 2026, at a second of the day that the seed picks. */
#define VIRTUAL_DAY_S UINT64_C(1767225600)
#define DAY_S         86400

static void set_clocks(struct sim *sim)
{
    struct timespec day;

    sim->random = stream_of(sim, 0, 0);
    sim->started_ns = sim->now_ns = sim->virtual_time ? VIRTUAL_START_NS : clock_ns();
    clock_gettime(CLOCK_REALTIME, &day);
    if (sim->virtual_time)
        day = (struct timespec){.tv_sec = (time_t)(VIRTUAL_DAY_S + draw(&sim->random) % DAY_S)};
    sim->day_ns = day.tv_sec * SECOND + day.tv_nsec - sim->now_ns;
}

static void sim_init(struct sim *sim)
{
    TAILQ_INIT(&sim->processes);
    TAILQ_INIT(&sim->departed);
    table_init(&sim->objects, 1, MAX_OBJECTS);
    table_init(&sim->qps, SIM_FIRST_QP, MAX_QPS);
    /* Index 1 would form the list terminator's key. */
    table_init(&sim->keys, 0x100, MAX_KEYS);
    sim->page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    set_clocks(sim);
    for (unsigned i = 0; i < sim->options.devices; i++)
        device_init(sim, i);
    for (unsigned i = 0; i < sim->options.planned_count; i++) {
        const char *error = control_plan(sim, sim->options.planned[i]);

        if (error) {
            say("--at '%s': %s", sim->options.planned[i], error);
            exit(EXIT_USAGE);
        }
    }
}

/* So that no file of ours takes a closed one's number. The command still finds it closed. */
static void hold_standard_descriptors(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/", O_PATH | O_CLOEXEC) < 0)
            die("cannot open /");
}

/* So that a file that grows too large is an error with a message. Notes the command's own mask. */
static void block_size_signal(struct sim *sim)
{
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGXFSZ);
    sigprocmask(SIG_BLOCK, &signals, &sim->command_mask);
}

static int conclude(struct sim *sim)
{
    bool written = report_close(sim);

    if (!sim->exit_status && sim->violations && !sim->options.allow_violations) {
        say("the command succeeded, but with %" PRIu64 " violation%s; if that is on purpose, pass "
            "--allow-violations",
            sim->violations, sim->violations == 1 ? "" : "s");
        sim->exit_status = EXIT_VIOLATION;
    }
    control_close(sim);
    if (sim->liberties)
        liberties_close(sim);
    if (sim->model && !sim->unscheduled)
        prediction_print(sim);
    if (sim->options.strict && !sim->model && !sim->requests && !sim->exit_status)
        say("no request reached the simulated NIC, so --strict had nothing to reorder");
    if (sim->exit_status && sim->options.strict && !sim->options.explain)
        command_print_replay(sim);
    return sim->exit_status ? sim->exit_status : !written;
}

static int simulate(struct sim *sim, struct rerun *rerun)
{
    struct process *process;

    for (unsigned i = 0; i < sim->options.devices; i++)
        device_map_memory(&sim->devices[i]);
    if (sim->virtual_time && sim->options.strict)
        liberties_open(sim, rerun);
    server_open(sim);
    ucma_open(sim);
    control_open(sim);
    command_start(sim);
    server_tune();
    if (sim->virtual_time)
        schedule_run(sim);
    if (!sim->virtual_time)
        server_run(sim);
    if (sim->scheduler)
        schedule_close(sim);
    TAILQ_FOREACH(process, &sim->processes, link)
        process_mark_dead(process);
    process_sweep(sim);
    return conclude(sim);
}

static void silence(struct sim *sim)
{
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);

    /* A file can be read again. */
    for (int fd = !lseek(STDIN_FILENO, 0, SEEK_SET) && !isatty(STDIN_FILENO); fd <= STDERR_FILENO;
         fd++)
        dup2(null, fd);
    sim->trace = sim->json = NULL;
}

/* One run in virtual time, in a process of its own that we pass signals on to. */
static int run_apart(struct sim *sim, struct rerun *rerun, bool quietly)
{
    sigset_t signals = command_signals();
    siginfo_t signal;
    int status = 0;
    pid_t child;

    folder_create(sim);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    fflush(NULL);
    child = fork_isolated();
    if (child < 0)
        die("cannot start a process");
    if (!child) {
        sim->janitor = 0;
        if (quietly)
            silence(sim);
        exit(simulate(sim, rerun));
    }
    while (waitpid(child, &status, WNOHANG) == 0) {
        if (sigwaitinfo(&signals, &signal) < 0 || signal.si_signo == SIGCHLD)
            continue;
        sim->interrupted = true;
        if (signal.si_code != SI_KERNEL || signal.si_signo == SIGHUP)
            kill(child, signal.si_signo);
    }
    folder_remove(sim);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static bool can_be_virtual(const struct options *options)
{
    const char *obstacle;

    if (options->real_time || (!options->strict && !options->model))
        return false;
    obstacle = schedule_obstacle();
    if (obstacle && (options->model || options->explain)) {
        say("--%s needs virtual time, but %s", options->model ? "model" : "explain", obstacle);
        exit(EXIT_USAGE);
    }
    if (obstacle)
        say("this run is in real time and will not replay, as %s", obstacle);
    return !obstacle;
}

int main(int argc, char **argv)
{
    static struct sim sim;
    int status;

    hold_standard_descriptors();
    /* Keeps each report in one piece beside the programs' own output. */
    setvbuf(stderr, NULL, _IOFBF, BUFSIZ);
    signal(SIGCHLD, SIG_DFL);
    block_size_signal(&sim);
    options_parse(argc, argv, &sim.options);
    if (sim.options.control)
        return control_send(sim.options.control);

    if (sim.options.model)
        timing_open(&sim);
    sim.virtual_time = can_be_virtual(&sim.options);
    sim_init(&sim);
    report_open(&sim);
    if (sim.virtual_time)
        return sim.options.explain ? explain_failure(&sim, run_apart)
                                   : run_apart(&sim, NULL, false);
    folder_create(&sim);
    status = simulate(&sim, NULL);
    folder_remove(&sim);
    return status;
}
