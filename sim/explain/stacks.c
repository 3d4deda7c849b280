/* Call stacks. They are kept as places in files, and addr2line makes source lines of those. */
#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <search.h>
#include <spawn.h>
#include <stdlib.h>
#include <unistd.h>

#include "explain/explain.h"
#include "schedule/shared.h"

#define MAX_LINES 24

#define MAX_READINGS 64 /* of one process's maps; code that is in no file is never found */

struct frame {
    char *file;
    uint64_t address, base; /* at which the file is loaded */
};

/* The files whose code a process has. */
struct code_map {
    struct code {
        char *file;
        uint64_t from, to, base;
    } * parts;
    size_t count, readings;
};

struct stack {
    struct frame frames[SIM_FRAMES];
    size_t depth;
};

/* A stack as one process has it. */
struct raw_stack {
    const struct process *process;
    void *frames[SIM_FRAMES];
    const struct stack *stack;
};

static void *raw_stacks, *stacks; /* trees, for tsearch() */

static bool is_position_independent(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    Elf64_Ehdr header = {0};
    bool independent = fd >= 0 && read(fd, &header, sizeof(header)) > 0 && header.e_type == ET_DYN;

    if (fd >= 0)
        close(fd);
    return independent;
}

static void read_maps(struct code_map *map, pid_t pid)
{
    FILE *maps = proc_open(pid, "maps");
    uint64_t base = 0;
    char *line = NULL;
    size_t room = 0;

    while (maps && getline(&line, &room, maps) > 0) {
        char *rest, *path = strchr(line, '/');
        uint64_t from = strtoull(line, &rest, 16), to = strtoull(rest + 1, &rest, 16);

        if (path && !strtoull(rest + sizeof("rwxp"), NULL, 16)) /* the offset in the file */
            base = from;
        if (!path || rest[3] != 'x')
            continue;
        path[strcspn(path, "\n")] = '\0';
        map->parts = resize(map->parts, map->count + 1, sizeof(*map->parts));
        map->parts[map->count++] = (struct code){text_of("%s", path), from, to, base};
    }
    free(line);
    if (maps)
        fclose(maps);
}

/* What was read last comes first. */
static struct frame find_in(const struct code_map *map, uint64_t address)
{
    for (const struct code *code = map->parts + map->count; code-- != map->parts;)
        if (address >= code->from && address < code->to)
            return (struct frame){code->file, address, code->base};
    return (struct frame){0};
}

static struct frame locate(struct code_map *map, pid_t pid, uint64_t address)
{
    if (!find_in(map, address).file && map->readings++ < MAX_READINGS)
        read_maps(map, pid);
    return find_in(map, address);
}

/* The libraries through which a request is posted, and which start a thread. */
static bool is_plumbing(const char *file)
{
    static const char *const names[] = {"librdmx", "libibverbs", "libmlx5",   "libc.so",
                                        "libc-",   "libpthread", "libstdc++", "libasan"};

    for (size_t i = 0; file && i < COUNT_OF(names); i++)
        if (strncmp(basename(file), names[i], strlen(names[i])) == 0)
            return true;
    return !file;
}

static int compare_raw(const void *one, const void *other)
{
    return memcmp(one, other, offsetof(struct raw_stack, stack));
}

static int compare_frames(const struct frame *one, const struct frame *other)
{
    int64_t distance = (int64_t)((one->address - one->base) - (other->address - other->base));

    return distance ? (distance > 0) - (distance < 0) : strcmp(one->file, other->file);
}

static int compare_stacks(const void *left, const void *right)
{
    const struct stack *one = left, *other = right;
    int order = (int)one->depth - (int)other->depth;

    for (size_t i = 0; !order && i < one->depth; i++)
        order = compare_frames(&one->frames[i], &other->frames[i]);
    return order;
}

/* Returns what the tree has for @item, which it takes if it has nothing. */
static void *add_to(void **tree, void *item, int (*compare)(const void *, const void *))
{
    void **found = tsearch(item, tree, compare);

    if (!found)
        die("cannot keep another call stack");
    return *found;
}

static const struct stack *stack_of(struct process *process, void *const *addresses)
{
    struct stack *stack = allocate(sizeof(*stack)), *known;

    if (!process->code)
        process->code = allocate(sizeof(*process->code));
    for (size_t i = 0; i < SIM_FRAMES && addresses[i]; i++) {
        /* A return address is behind its call. */
        struct frame frame = locate(process->code, process->pid, (uintptr_t)addresses[i] - 1);

        if (!is_plumbing(frame.file))
            stack->frames[stack->depth++] = frame;
    }
    known = add_to(&stacks, stack, compare_stacks);
    if (known != stack)
        free(stack);
    return known;
}

const struct stack *stack_intern(struct process *process, void *const *frames)
{
    struct raw_stack key = {.process = process}, *raw, **found;

    memcpy(key.frames, frames, sizeof(key.frames));
    found = tfind(&key, &raw_stacks, compare_raw);
    if (found)
        return (*found)->stack;
    key.stack = stack_of(process, frames);
    raw = memcpy(allocate(sizeof(key)), &key, sizeof(key));
    add_to(&raw_stacks, raw, compare_raw);
    return key.stack;
}

/* An addr2line that has read one file, and ends when we do. */
struct translator {
    SLIST_ENTRY(translator) link;
    FILE *answers;
    char file[];
};

static FILE *translator_for(const char *file)
{
    static SLIST_HEAD(, translator) translators;
    const char *arguments[] = {"addr2line", "-aCfip", "-e", file, NULL};
    posix_spawn_file_actions_t actions;
    struct translator *translator;
    int ends[2];

    SLIST_FOREACH(translator, &translators, link)
        if (strcmp(translator->file, file) == 0)
            return translator->answers;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) ||
        posix_spawn_file_actions_init(&actions))
        die("cannot start addr2line");
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawnp(&(pid_t){0}, arguments[0], &actions, NULL, (char **)arguments, NULL);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    translator = allocate(sizeof(*translator) + strlen(file) + 1);
    memcpy(translator->file, file, strlen(file));
    translator->answers = fdopen(ends[0], "r");
    if (!translator->answers)
        die("cannot read from addr2line");
    SLIST_INSERT_HEAD(&translators, translator, link);
    return translator->answers;
}

/* Takes each "folder/../" out of @path. */
static char *without_detours(char *path)
{
    for (char *up, *folder;
         (up = strstr(path, "/../")) && (folder = memrchr(path, '/', up - path));)
        memmove(folder, up + 3, strlen(up + 3) + 1);
    return path;
}

/* Turns "function(arguments) at /folder/file:line" into "file:line function", unless it is noise.
 */
static char *tidy(const struct frame *frame, char *line, bool whole_path)
{
    char *function = line + strcspn(line, ":)") + 2; /* behind the address, or "(inlined by)" */
    char *place = strstr(function, " at ");

    if (place) {
        *place = '\0';
        place += strlen(" at ");
    }
    if (!strncmp(function, "(anonymous namespace)::", 23))
        function += 23;
    function[strcspn(function, "(\n")] = '\0';
    if (!strcmp(function, "_start") ||
        (place && (strstr(place, "/usr/include/") || strstr(place, "/include/rdmx/") ||
                   strstr(place, "/compat/include/"))))
        return NULL;
    if (!place || strstr(place, "??") || strstr(place, ":?"))
        return text_of("%s+%#" PRIx64 " %s", basename(frame->file), frame->address,
                       *function == '?' ? "" : function);
    place[strcspn(place, "(\n")] = '\0';
    if (place[strlen(place) - 1] == ' ')
        place[strlen(place) - 1] = '\0';
    return text_of("%s %s", whole_path ? without_detours(place) : basename(place), function);
}

/* Adds a line for the frame, and one for each function that is inlined there. */
static size_t describe(const struct frame *loaded, bool whole_path, char **lines, size_t room)
{
    const struct frame *frame = &(struct frame){
        .file = loaded->file,
        .address = loaded->address - (is_position_independent(loaded->file) ? loaded->base : 0)};
    FILE *answers = translator_for(frame->file);
    char line[4096];
    size_t count = 0;

    /* The answer for address zero marks the end. */
    dprintf(fileno(answers), "%#" PRIx64 "\n0\n", frame->address);
    while (fgets(line, sizeof(line), answers) && strncmp(line, "0x0000000000000000", 18) != 0)
        if (count < room && (lines[count] = tidy(frame, line, whole_path)))
            count++;
    if (!count && (feof(answers) || ferror(answers))) /* it is not installed */
        lines[count++] = text_of("%s+%#" PRIx64, basename(frame->file), frame->address);
    return count;
}

void stack_print(const struct stack *stack, size_t most, const char *between, FILE *out)
{
    char *lines[MAX_LINES];
    size_t count = 0;

    most = MIN(most, MAX_LINES);
    for (size_t i = 0; stack && i < stack->depth && count < most; i++)
        count += describe(&stack->frames[i], *between == '\n', lines + count, most - count);
    if (!count)
        fputs(stack ? "a place in a library's own thread"
                    : "an unknown place, as the program rang the doorbell itself",
              out);
    for (size_t i = 0; i < count; i++) {
        fprintf(out, "%s%s", i ? between : "", lines[i]);
        free(lines[i]);
    }
}

char *describe_address(pid_t pid, uint64_t address)
{
    static struct code_map map;
    struct frame frame = locate(&map, pid, address);
    char *line = NULL;

    if (frame.file)
        describe(&frame, false, &line, 1);
    return line ? line : text_of("%#" PRIx64, address);
}

/* The stacks of a QP's requests that are queued and not yet posted, by their numbers. */
struct call_sites {
    uint64_t first, end;
    const struct stack *stacks[];
};

void sites_add(struct qp *qp, uint64_t first, uint64_t count, const struct stack *stack)
{
    struct call_sites *sites = qp->sq.sites;

    if (!sites)
        sites = qp->sq.sites = allocate(sizeof(*sites) + qp->sq.blocks * sizeof(void *));
    if (sites->first == sites->end || first < sites->first || first > sites->end)
        sites->first = first;
    for (sites->end = first; sites->end < first + MIN(count, qp->sq.blocks); sites->end++)
        sites->stacks[sites->end % qp->sq.blocks] = stack;
}

const struct stack *sites_take(struct qp *qp)
{
    struct call_sites *sites = qp->sq.sites;

    return sites && sites->first != sites->end ? sites->stacks[sites->first++ % qp->sq.blocks]
                                               : NULL;
}

void sites_forget(struct qp *qp)
{
    free(qp->sq.sites);
    qp->sq.sites = NULL;
}
