/* The simulator as a Linux program: its folder, its command, its clients and their memory. */
#ifndef SIM_HOST_H
#define SIM_HOST_H

#include <sys/socket.h>

#include "model.h"

/* basics.c */

PRINTF_LIKE(1) __attribute__((noreturn)) void die(const char *format, ...);
void *allocate(size_t size);
void *resize(void *array, size_t count, size_t size);
PRINTF_LIKE(1) char *text_of(const char *format, ...);
uint64_t clock_ns(void);
/* Brings sim->now_ns up to date, unless time is virtual. */
void clock_update(struct sim *sim);
/* A line on standard error that is about the whole run. */
PRINTF_LIKE(1) void say(const char *format, ...);

/* report.c */

/* A violation is a program's mistake. A remark explains a failure that may be nobody's. */
PRINTF_LIKE(2) void violation(struct process *process, const char *format, ...);
PRINTF_LIKE(3) void qp_violation(struct qp *qp, const struct wqe *wqe, const char *format, ...);
PRINTF_LIKE(2) void remark(struct process *process, const char *format, ...);

const char *transport_name(enum transport transport);
const char *state_name(enum ibv_qp_state state);
void report_open(struct sim *sim);
void report_request(const struct qp *qp, const struct request *request, enum syndrome syndrome);
void report_counters(const struct process *process, FILE *out);
bool report_close(struct sim *sim);

/* folder.c */

void folder_create(struct sim *sim);
void folder_describe_port(const struct port *port);
int folder_listen(const struct sim *sim, const char *name);
void folder_remove(struct sim *sim);

/* command.c */

/* How long the command's other programs may outlive it. */
#define GRACE_NS (2 * SECOND)

/* The path of a file that is installed with the simulator, to be freed. */
char *installed_file(const char *name);
/* Those that the simulator takes, and passes on. */
sigset_t command_signals(void);
void command_start(struct sim *sim);
void command_print_replay(const struct sim *sim);
bool command_finished(struct sim *sim);

/* server.c */

void watch_add(int epoll, struct watch *watch, uint32_t events);
/* close() alone leaves it watched while another process holds the file, as a reader of /proc may.
 */
void watch_close(int epoll, const struct watch *watch);
int accept_own_user(int listener, pid_t *pid);
void server_open(struct sim *sim);
void server_tune(void);
/* One turn. @signalled says that a descriptor is ready. Returns when the NIC next has work. */
uint64_t server_serve(struct sim *sim, bool signalled, bool *worked);
void server_run(struct sim *sim);

/* control.c */

#define CONTROL_VARIABLE "RDMX_SIM_CONTROL"
#define CONTROL_SOCKET   "control"

void control_open(struct sim *sim);
void control_close(const struct sim *sim);
int control_send(const char *request);
/* Takes a value of --at. Returns what is wrong with it, or NULL. */
const char *control_plan(struct sim *sim, const char *text);

/* process.c */

FILE *proc_open(pid_t pid, const char *name);
/* The start of such a file, or nothing if the process or thread has gone. Returns its length. */
size_t proc_read(pid_t pid, const char *name, char *text, size_t size);
/* The letter by which ps shows it, or zero. */
char proc_state(pid_t pid);
/* Fit to be printed. */
void proc_name(pid_t pid, char name[16]);
struct process *process_find(struct sim *sim, pid_t pid);
struct process *process_get(struct sim *sim, pid_t pid);
/* Opens the file behind one of its descriptors, as open() does. */
int process_reopen(const struct process *process, int their_fd, int flags);
void process_mark_dead(struct process *process);
void process_kill(struct process *process);
/* *files is a digest of the shared memory that is mapped there, or zero if there is none. */
bool process_has_mapped(struct span span, bool writable, uint64_t *files);
/* Whether it has just closed a device, or run another program, which takes its memory away. */
bool process_is_letting_go(struct process *process);
void context_open(struct device *device, int fd, pid_t pid);
/* Whether it is closed, or is about to be: a process loses its memory before its sockets. */
bool context_is_lost(const struct context *context);
void context_mark_closed(struct context *context);
/* Frees what was marked. Nothing may hold a pointer to a context's objects across this call. */
void process_sweep(struct sim *sim);

/* journal.c */

void journal_close(struct process *process);
/* Reports the doorbells that forked children have rung. */
void journal_audit(struct process *process);
void journal_read(struct process *process);
void journal_watch(struct mr *mr);
void journal_forget(struct mr *mr);
/* Whether the span has lost pages since its region was registered, which is then reported. */
bool journal_finds_stale(struct span span);

/* dma.c: a function that returns false has failed, and has marked a dead process as such. */

/* These two act at once. They are for rings and arguments, which no queued write is aimed at. */
bool copy_from(struct process *process, uint64_t address, void *to, size_t length);
bool copy_to(struct process *process, uint64_t address, const void *from, size_t length);

/* Reads see every earlier write. Their buffers are filled once dma_finish_reads() succeeds. */
void dma_read(struct sim *sim, struct span from, void *to);
bool dma_finish_reads(struct sim *sim);

/* A read that keeps its place among the writes. If it fails, that is only reported. */
void dma_read_later(struct sim *sim, struct span from, void *to);
void dma_finish_later_reads(struct sim *sim);

/* Writes land in the order given, by dma_flush() at the latest. @from is free on return. */
void dma_write(struct sim *sim, struct span to, const void *from);
void dma_flush(struct sim *sim);

#endif
