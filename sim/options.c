#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "protocol.h"

static const char help[] =
    "Usage: rdmx sim [OPTION...] -- CMD [ARG...]\n"
    "       rdmx sim --control REQUEST\n"
    "\n"
    "Runs a verbs program, with its children, on a simulated ConnectX. Processes that should\n"
    "reach each other run under one rdmx sim.\n"
    "\n"
    "  --strict SEED         reorder and delay requests as hardware may, alike on every run\n"
    "  --explain             rerun a failure of --strict to find the guilty pair of requests\n"
    "  --real-time           keep --strict on the host's clock, where threads truly overlap\n"
    "  --model cx5|cx6|FILE  make the program's clocks show what such NICs would take\n"
    "  --cpu none|measured   the time that the program's own code takes in that model (none)\n"
    "  --at 'TIME REQUEST'   make a request at a time such as 5ms, or one drawn from 1ms..2s\n"
    "  --unordered           let WRITEs land out of order, as with adaptive routing\n"
    "  --kernel 6.12|6.1     the Linux whose driver answers (6.12)\n"
    "  --no-atomics          devices that have no atomics\n"
    "  --moving-gids         RoCE, where a port that comes back up has its address at a new index\n"
    "  --link ib|roce        the link layer (ib)\n"
    "  --mtu BYTES           the ports' MTU: 256, 512, 1024, 2048 or 4096 (4096)\n"
    "  --devices N           devices, named mlx5_0 onwards (1)\n"
    "  --ports N             ports on each device (1)\n"
    "  --on-chip SIZE        memory on each device, shared by all its users (256K)\n"
    "  --doorbell-pages N    pages on each device, of two doorbell registers each (2048)\n"
    "  --memlock SIZE        the most that one process may register (no limit)\n"
    "  --latency US          microseconds added to each round trip (0)\n"
    "  --allow-violations    keep the exit status of a command that broke a rule\n"
    "  --trace FILE          write a line for each request; - is standard error\n"
    "  --summary             print each process's counters to standard error at the end\n"
    "  --summary-json FILE   write them to FILE, one JSON object a line\n"
    "  --control REQUEST     from inside a simulation, send it one request\n"
    "  -h, --help            print this text\n"
    "  --version             print the version\n"
    "\n"
    "Requests:\n"
    "  port DEVICE:PORT down|up    change the state of a port, such as mlx5_0:1\n"
    "  gid DEVICE:PORT remove|add  take a RoCE port's IPv4 address away, or add it at a new index\n"
    "  lid DEVICE:PORT LID         give an InfiniBand port another LID\n"
    "  pkey DEVICE:PORT KEY        give a port another P_Key, such as 0x8001\n"
    "  fatal DEVICE                break every QP of a device and raise its fatal event\n"
    "  kill PID N                  SIGKILL a process once N more of its requests have executed\n"
    "  island PID N                move a process to island N, where it reaches no other island\n"
    "  expect PID N                a process's next N violations are on purpose, and do not count\n"
    "  counters PID                print a process's counters so far, as JSON\n"
    "  at TIME REQUEST             make another request later\n"
    "For a PID, #N is the Nth process to use the simulator, and 'any' one that the seed picks.\n"
    "\n"
    "Exit status: that of CMD, 128 plus the signal if it was killed, 2 for a usage error,\n"
    "3 if CMD succeeded and a rule was broken.\n"
    "\n"
    "Example:\n"
    "  rdmx sim --strict 7 -- rdmx launch --compute-nodes 2 -- ./my-index\n";

static const struct option names[] = {
    {"strict", required_argument, NULL, 's'},
    {"explain", no_argument, NULL, 'x'},
    {"real-time", no_argument, NULL, 'R'},
    {"model", required_argument, NULL, 'M'},
    {"cpu", required_argument, NULL, 'C'},
    {"at", required_argument, NULL, 'A'},
    {"unordered", no_argument, NULL, 'r'},
    {"kernel", required_argument, NULL, 'n'},
    {"no-atomics", no_argument, NULL, 'a'},
    {"moving-gids", no_argument, NULL, 'g'},
    {"link", required_argument, NULL, 'l'},
    {"mtu", required_argument, NULL, 'm'},
    {"devices", required_argument, NULL, 'd'},
    {"ports", required_argument, NULL, 'p'},
    {"on-chip", required_argument, NULL, 'o'},
    {"doorbell-pages", required_argument, NULL, 'b'},
    {"memlock", required_argument, NULL, 'k'},
    {"latency", required_argument, NULL, 'y'},
    {"allow-violations", no_argument, NULL, 'v'},
    {"trace", required_argument, NULL, 't'},
    {"summary", no_argument, NULL, 'u'},
    {"summary-json", required_argument, NULL, 'j'},
    {"control", required_argument, NULL, 'c'},
    {"help", no_argument, NULL, 'h'},
    {0},
};

__attribute__((noreturn, format(printf, 1, 2))) static void reject(const char *format, ...)
{
    va_list arguments;

    fputs("rdmx sim: ", stderr);
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputs("; see rdmx sim --help\n", stderr);
    exit(EXIT_USAGE);
}

bool parse_number(const char *text, uint64_t *value)
{
    static const char suffixes[] = "KMG";
    const char *suffix;
    unsigned shift;
    char *end;

    errno = 0;
    *value = strtoull(text, &end, strncmp(text, "0x", 2) == 0 ? 16 : 10);
    if (errno || !isdigit((unsigned char)*text))
        return false;
    if (!*end)
        return true;
    suffix = strchr(suffixes, toupper((unsigned char)*end));
    if (!suffix || end[1])
        return false;
    shift = 10 * (unsigned)(suffix - suffixes + 1);
    if (*value > UINT64_MAX >> shift)
        return false;
    *value <<= shift;
    return true;
}

static const char *parse_time(const char *text, uint64_t *ns)
{
    static const char *const units[] = {"ns", "us", "ms", "s"};
    size_t whole = strspn(text, "0123456789");
    size_t digits = text[whole] == '.' ? strspn(text + whole + 1, "0123456789") : 0;
    const char *unit = text + whole + (digits ? digits + 1 : 0);
    double value = strtod(text, NULL);

    for (size_t i = 0; whole && i < sizeof(units) / sizeof(*units) && value < 1e18; i++) {
        if (strncmp(unit, units[i], strlen(units[i])) == 0) {
            *ns = (uint64_t)(value + 0.5);
            return unit + strlen(units[i]);
        }
        value *= 1000;
    }
    return NULL;
}

const char *parse_times(const char *text, uint64_t *from_ns, uint64_t *to_ns)
{
    text = parse_time(text, from_ns);
    if (!text)
        return NULL;
    *to_ns = *from_ns;
    if (strncmp(text, "..", 2) == 0)
        text = parse_time(text + 2, to_ns);
    return text && *to_ns >= *from_ns && (!*text || *text == ' ') ? text : NULL;
}

static uint64_t number(const char *name, uint64_t least, uint64_t most)
{
    uint64_t value;

    if (!parse_number(optarg, &value) || value < least || value > most)
        reject("--%s takes a number from %" PRIu64 " to %" PRIu64 ", not '%s'", name, least, most,
               optarg);
    return value;
}

/* Returns whether the value is the other one. */
static bool choice(const char *name, const char *usual, const char *other)
{
    if (strcmp(optarg, usual) != 0 && strcmp(optarg, other) != 0)
        reject("--%s takes %s or %s, not '%s'", name, usual, other, optarg);
    return strcmp(optarg, other) == 0;
}

static void apply(struct options *options, int letter, const char *name)
{
    switch (letter) {
    case 's':
        options->strict = true;
        options->seed = number(name, 0, UINT64_MAX);
        break;
    case 'x':
        options->explain = true;
        break;
    case 'R':
        options->real_time = true;
        break;
    case 'M':
        options->model = optarg;
        break;
    case 'C':
        options->measures_cpu = choice(name, "none", "measured");
        break;
    case 'A':
        if (options->planned_count == MAX_PLANNED)
            reject("--at can be given at most %d times", MAX_PLANNED);
        options->planned[options->planned_count++] = optarg;
        break;
    case 'r':
        options->unordered = true;
        break;
    case 'n':
        options->old_kernel = choice(name, "6.12", "6.1");
        break;
    case 'a':
        options->no_atomics = true;
        break;
    case 'g':
        options->moving_gids = options->roce = true;
        break;
    case 'l':
        options->roce = choice(name, "ib", "roce");
        break;
    case 'm':
        options->mtu_bytes = number(name, 256, 4096);
        if (options->mtu_bytes & (options->mtu_bytes - 1))
            reject("--mtu takes a power of two, not '%s'", optarg);
        break;
    case 'd':
        options->devices = number(name, 1, MAX_DEVICES);
        break;
    case 'p':
        options->ports = number(name, 1, MAX_PORTS);
        break;
    case 'o':
        options->on_chip_bytes = number(name, 0, 64 << 20);
        break;
    case 'b':
        options->doorbell_pages = number(name, 2, 32768);
        break;
    case 'k':
        options->memlock_bytes = number(name, 0, UINT64_MAX);
        break;
    case 'y':
        options->latency_us = number(name, 0, 10000000);
        break;
    case 'v':
        options->allow_violations = true;
        break;
    case 't':
        options->trace_path = optarg;
        break;
    case 'u':
        options->summary = true;
        break;
    case 'j':
        options->json_path = optarg;
        break;
    case 'c':
        options->control = optarg;
        break;
    default:
        fputs(help, stdout);
        exit(EXIT_SUCCESS);
    }
}

void options_parse(int argc, char **argv, struct options *options)
{
    int letter;
    int which = 0;

    *options = (struct options){
        .words = argv,
        .devices = 1,
        .ports = 1,
        .mtu_bytes = 4096,
        .on_chip_bytes = 256 << 10,
        .doorbell_pages = 2048,
        .memlock_bytes = UINT64_MAX,
    };
    for (int at = 1; (letter = getopt_long(argc, argv, "+:h", names, &which)) != -1; at = optind) {
        if (letter == ':')
            reject("%s needs a value", argv[at]);
        if (letter == '?' && optopt && argv[at][1] == '-')
            reject("%.*s takes no value", (int)strcspn(argv[at], "="), argv[at]);
        if (letter == '?')
            reject("unknown option %s", argv[at]);
        apply(options, letter, names[which].name);
    }
    if (options->moving_gids && !options->roce)
        reject("--moving-gids needs RoCE, so leave out --link ib");
    if (options->real_time && (options->model || options->explain))
        reject("--%s needs virtual time, so leave out --real-time",
               options->model ? "model" : "explain");
    if (options->explain && !options->strict)
        reject("--explain needs the --strict SEED under which the command fails");
    if (options->measures_cpu && !options->model)
        reject("--cpu measured needs --model");
    if (options->measures_cpu && options->explain)
        reject("--explain needs runs that replay, so leave out --cpu measured");
    options->command = argv + optind;
    if (options->control && optind < argc)
        reject("--control takes one request, in quotes, and no command");
    if (!options->control && optind == argc)
        reject("no command to run");
}
