/* The local half of a lock: one atomic word while uncontended, and else a line under a mutex. */
#include "sync/locks.h"

static atomic_uint *state_of(const struct rdmx_task *task)
{
    return &task->locks->local[task->index].state;
}

static struct line *line_of(const struct rdmx_task *task)
{
    return &task->locks->lines[task->index % LINE_STRIPES];
}

/* The first task in @line that waits for lock @index, or NULL. */
static struct rdmx_task *find_waiter(const struct line *line, uint32_t index)
{
    struct rdmx_task *task = TAILQ_FIRST(&line->tasks);

    while (task && task->index != index)
        task = TAILQ_NEXT(task, in_line);
    return task;
}

static void unlink_waiter(struct line *line, struct rdmx_task *task)
{
    TAILQ_REMOVE(&line->tasks, task, in_line);
    if (!find_waiter(line, task->index))
        local_change(state_of(task), LOCAL_WANTED, LOCAL_HELD);
}

bool rdmxi_local_join(struct rdmx_task *task)
{
    atomic_uint *state = state_of(task);
    struct line *line = line_of(task);
    bool taken = false;

    pthread_mutex_lock(&line->mutex);
    while (!taken && !local_has_waiters(task) && !local_change(state, LOCAL_HELD, LOCAL_WANTED))
        taken = local_change(state, LOCAL_FREE, LOCAL_HELD);
    if (!taken) {
        task->grant = GRANT_NONE;
        task->granted = (struct rdmx_latch){0};
        task->is_in_line = true;
        TAILQ_INSERT_TAIL(&line->tasks, task, in_line);
    }
    pthread_mutex_unlock(&line->mutex);
    return taken;
}

enum grant rdmxi_local_withdraw(struct rdmx_task *task)
{
    struct line *line = line_of(task);
    const struct rdmx_task *each;

    pthread_mutex_lock(&line->mutex);
    TAILQ_FOREACH(each, &line->tasks, in_line)
        if (each == task)
            break;
    if (each)
        unlink_waiter(line, task);
    pthread_mutex_unlock(&line->mutex);
    task->is_in_line = false;
    return task->grant;
}

bool rdmxi_local_pass(struct rdmx_locks *locks, uint32_t index, enum grant grant)
{
    atomic_uint *state = &locks->local[index].state;
    struct line *line = &locks->lines[index % LINE_STRIPES];

    pthread_mutex_lock(&line->mutex);

    struct rdmx_task *next = find_waiter(line, index);

    if (next) {
        unlink_waiter(line, next);
        next->grant = grant;
        rdmx_latch_open(&next->granted); /* from here on it is not ours to touch */
    } else if (grant == GRANT_LOCAL) {
        local_change(state, LOCAL_HELD, LOCAL_FREE);
    }
    pthread_mutex_unlock(&line->mutex);
    return next || grant == GRANT_LOCAL;
}
