/*
 * Running another program. It gets this preload even if its environment was cleared. And a trapped
 * TSC stays so across exec(), where the loader would fault on it, so it is let go meanwhile.
 */
#include <errno.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <wordexp.h>

#include "schedule/preload.h"

#define PRELOAD_ENTRY "LD_PRELOAD="
#define FOLDER_ENTRY  SIM_FOLDER_VARIABLE "="

static char folder_entry[PATH_MAX];
static const char *own_path;

__attribute__((constructor)) static void remember_environment(void)
{
    const char *folder = getenv(SIM_FOLDER_VARIABLE);
    Dl_info self;

    if (folder && dladdr(folder_entry, &self)) {
        snprintf(folder_entry, sizeof(folder_entry), FOLDER_ENTRY "%s", folder);
        own_path = self.dli_fname;
    }
}

static size_t count_of(char *const list[])
{
    size_t count = 0;

    while (list && list[count])
        count++;
    return count;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* Nothing here may allocate, as the child of a vfork() may call it. @copy has room for three more.
 */
static char **keep_preload(char *const envp[], char **copy, char preloads[2 * PATH_MAX])
{
    const char *others = "";
    bool has_folder = false, has_preload = false;
    size_t count = 0;

    for (char *const *entry = envp; entry && *entry; entry++) {
        has_folder |= starts_with(*entry, FOLDER_ENTRY);
        if (!own_path || !starts_with(*entry, PRELOAD_ENTRY) ||
            (has_preload = strstr(*entry, own_path)))
            copy[count++] = *entry;
        else
            others = *entry + strlen(PRELOAD_ENTRY);
    }
    if (own_path && !has_folder)
        copy[count++] = folder_entry;
    if (own_path && !has_preload) {
        snprintf(preloads, 2 * PATH_MAX, PRELOAD_ENTRY "%s%s%s", others, *others ? ":" : "",
                 own_path);
        copy[count++] = preloads;
    }
    copy[count] = NULL;
    return copy;
}

#define KEPT(envp)                                                                                 \
    keep_preload(envp, alloca((count_of(envp) + 3) * sizeof(char *)), alloca(2 * PATH_MAX))

#define WITH_REAL_TSC(type, name, parameters, ...)                                                 \
    type name parameters                                                                           \
    {                                                                                              \
        bool trapped = trap_tsc(false);                                                            \
        type result = NEXT(name)(__VA_ARGS__);                                                     \
        int saved = errno;                                                                         \
                                                                                                   \
        trap_tsc(trapped);                                                                         \
        errno = saved;                                                                             \
        return result;                                                                             \
    }

#define LISTS char *const argv[], char *const envp[]
#define SPAWN_PARAMETERS                                                                           \
    (pid_t * pid, const char *path, const posix_spawn_file_actions_t *actions,                     \
     const posix_spawnattr_t *attributes, LISTS)

/* The C library's other forms call none of ours. */
#define WITH_LIST(name, runner, environment)                                                       \
    int name(const char *path, const char *first, ...)                                             \
    {                                                                                              \
        size_t count = 1;                                                                          \
        char **argv, **envp;                                                                       \
        va_list list;                                                                              \
                                                                                                   \
        va_start(list, first);                                                                     \
        while (va_arg(list, char *))                                                               \
            count++;                                                                               \
        va_end(list);                                                                              \
        argv = alloca((count + 1) * sizeof(*argv));                                                \
        va_start(list, first);                                                                     \
        argv[0] = (char *)first;                                                                   \
        for (size_t i = 1; i <= count; i++)                                                        \
            argv[i] = va_arg(list, char *);                                                        \
        envp = (environment);                                                                      \
        va_end(list);                                                                              \
        return runner(path, argv, envp);                                                           \
    }

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved */

WITH_REAL_TSC(int, execve, (const char *path, LISTS), path, argv, KEPT(envp))
WITH_REAL_TSC(int, execvpe, (const char *path, LISTS), path, argv, KEPT(envp))
WITH_REAL_TSC(int, fexecve, (int fd, LISTS), fd, argv, KEPT(envp))
WITH_REAL_TSC(int, posix_spawn, SPAWN_PARAMETERS, pid, path, actions, attributes, argv, KEPT(envp))
WITH_REAL_TSC(int, posix_spawnp, SPAWN_PARAMETERS, pid, path, actions, attributes, argv, KEPT(envp))
WITH_REAL_TSC(int, system, (const char *command), command)
WITH_REAL_TSC(FILE *, popen, (const char *command, const char *mode), command, mode)
WITH_REAL_TSC(int, wordexp, (const char *words, wordexp_t *out, int flags), words, out, flags)

WITH_LIST(execl, execve, environ)
WITH_LIST(execlp, execvpe, environ)
WITH_LIST(execle, execve, va_arg(list, char **))

int execv(const char *path, char *const argv[])
{
    return execve(path, argv, environ);
}

int execvp(const char *path, char *const argv[])
{
    return execvpe(path, argv, environ);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
