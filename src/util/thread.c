#include "util/thread.h"

#include <signal.h>
#include <string.h>

#include "util/error.h"

int rdmxi_thread_start(const char *name, void *(*run)(void *), void *arg, pthread_t *out)
{
    sigset_t all, former;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &former);

    int error = pthread_create(out, NULL, run, arg);

    pthread_sigmask(SIG_SETMASK, &former, NULL);
    if (error)
        return fail(ENOMEM,
                    "cannot start the thread %s: %s; raise ulimit -u or ulimit -v, or a "
                    "container's --pids-limit",
                    name, strerror(error));
    pthread_setname_np(*out, name);
    return 0;
}
