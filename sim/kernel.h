/* The simulator as the kernel's driver: commands, and the objects that they make. */
#ifndef SIM_KERNEL_H
#define SIM_KERNEL_H

#include <errno.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/mlx5-abi.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#include "host.h"
#include "linux.h"
#include "protocol.h"

/* uverbs.c */

#define MAX_ATTRIBUTES 32

/* One ioctl. Its handler returns zero or an errno. */
struct call {
    struct context *context;
    const char *verb;
    uint64_t address; /* of the caller's attributes */
    struct ib_uverbs_attr attributes[MAX_ATTRIBUTES];
    unsigned count;
    struct sim_reply reply;
    int reply_fd;
    bool bad_argument; /* an input was missing or short, or a buffer could not be reached */
    bool trespassed;   /* a forked child named something of its parent's */
};

/* A missing input reads as zeroes, and fails the call before it can find any object. */
void call_in(struct call *call, unsigned id, void *to, size_t size, size_t least);
uint64_t call_value(struct call *call, unsigned id);
void call_out(struct call *call, unsigned id, const void *from, size_t size);
uint32_t call_room(struct call *call, unsigned id, size_t wanted);
void call_out_handle(struct call *call, unsigned id, const struct object *object);
void call_out_fd(struct call *call, unsigned id, int fd);
/* Both say why and return @error. A refusal is a violation, unless for want of room or a model. */
PRINTF_LIKE(3) int refuse(struct call *call, int error, const char *format, ...);
PRINTF_LIKE(3) int decline(struct call *call, int error, const char *format, ...);
/* Sends the reply and its descriptor on the socket @fd. Returns whether it could. */
bool call_reply(struct call *call, int fd);
void uverbs_serve(void *owner);

/* The generic and the driver's parts of a command that is wrapped in an ioctl. */
#define CORE_IN(call, to)      call_in(call, UVERBS_ATTR_CORE_IN, to, sizeof(*(to)), sizeof(*(to)))
#define DRIVER_IN(call, to)    call_in(call, UVERBS_ATTR_UHW_IN, to, sizeof(*(to)), 8)
#define CORE_OUT(call, from)   call_out(call, UVERBS_ATTR_CORE_OUT, from, sizeof(*(from)))
#define DRIVER_OUT(call, from) call_out(call, UVERBS_ATTR_UHW_OUT, from, sizeof(*(from)))

/* object.c */

void table_init(struct table *table, uint32_t first, uint32_t size);
uint32_t table_add(struct table *table, void *item); /* zero when full */
void *table_get(const struct table *table, uint32_t number);
/* Whether the number was handed out in this round, and is free again. */
bool table_once_had(const struct table *table, uint32_t number);
void table_remove(struct table *table, uint32_t number);

void *object_create(struct context *context, enum kind kind, size_t size);
/* The first looks in every context. The second looks in the caller's, and refuses the call. */
void *object_lookup(const struct sim *sim, enum kind kind, uint64_t handle);
void *object_find(struct call *call, enum kind kind, uint64_t handle);
void object_use(struct object *object, void *used);
void object_use_instead(struct object *object, struct object *old, struct object *used);
void object_free(struct object *object);
/* Finds an object that nothing uses and takes back its unread events, or gives the errno. */
int object_retire(struct call *call, enum kind kind, uint64_t handle, struct object **out);
int object_destroy(struct call *call, enum kind kind, uint64_t handle);

/* events.c */

int alloc_async_fd(struct call *call);
int create_comp_channel(struct call *call);
struct channel *channel_find(struct context *context, int their_fd);
bool channel_post(struct channel *channel, const void *event, size_t size);
uint32_t channel_withdraw(struct channel *channel, uint64_t cookie, size_t event_size);
void channel_free(struct channel *channel);
void object_event(struct object *object, enum ibv_event_type type);
void device_event(struct device *device, enum ibv_event_type type, unsigned port);

/* device.c */

#define FIRMWARE_MAJOR 16
#define FIRMWARE_MINOR 35

void device_init(struct sim *sim, unsigned index);
void device_map_memory(struct device *device);
int get_context(struct call *call);
int query_device(struct call *call);
int query_device_ex(struct call *call);
int query_port(struct call *call);
int query_switch_port(struct call *call);
int query_capabilities(struct call *call);
int query_data_order(struct call *call);
int device_mmap(struct call *call, uint64_t offset, uint64_t length);
uint64_t doorbell_mmap_offset(const struct sim *sim, uint32_t number);

/* address.c */

uint64_t device_guid(const struct device *device);
struct port *device_port(struct device *device, unsigned number);
bool port_gid(const struct port *port, unsigned index, uint8_t gid[16]);
bool gid_is_roce_v2(unsigned index);
bool gids_are_alike(unsigned index, unsigned other);
struct port *port_with_serial(struct sim *sim, unsigned serial);
struct port *port_with_lid(struct sim *sim, unsigned lid);
/* An address that comes back takes the next pair of indexes. */
void port_set_ipv4(struct port *port, bool present);
/* Shows a port's new addresses to programs, and then raises the event. */
void port_announce(struct port *port, enum ibv_event_type type);
struct path path_of(const struct ib_uverbs_qp_dest *destination);
int path_check(struct call *call, const struct ib_uverbs_qp_dest *destination);
/* The port that a packet from @source arrives at, or NULL with the reason. */
struct port *path_follow(const struct port *source, const struct path *path, const char **why);
void path_header(const struct port *source, const struct path *path, uint32_t payload_bytes,
                 uint8_t header[GRH_BYTES]);
int create_ah(struct call *call);
int destroy_ah(struct call *call);

/* memory.c */

int alloc_pd(struct call *call);
int dealloc_pd(struct call *call);
int reg_mr(struct call *call);
int rereg_mr(struct call *call);
int reg_dmabuf_mr(struct call *call);
int dereg_mr(struct call *call);
int alloc_dm(struct call *call);
int free_dm(struct call *call);
int reg_dm_mr(struct call *call);
/* Makes an object that starts with a struct keyed. */
void *key_create(struct object *pd, enum kind kind, size_t size);
/* For mr_was_revoked(). */
void key_note_closed(const struct keyed *keyed, bool closed);
/* Whether the key was that of a region or window which another context has closed. */
bool mr_was_revoked(const struct context *user, uint32_t key);
/* Turns a key and an address into memory. Returns what is wrong with them, or NULL. */
const char *mr_translate(const struct object *pd, struct segment segment, unsigned access,
                         struct span *span);

/* window.c */

int alloc_mw(struct call *call);
int dealloc_mw(struct call *call);
bool is_window(const struct object *pd, uint32_t key);
/* These return what is wrong with the key, or NULL. */
const char *window_bind(const struct qp *qp, const struct wqe *wqe);
const char *window_invalidate(const struct qp *qp, const struct object *pd, uint32_t key);
/* As mr_translate(), for a request that has reached @qp with a window's key. */
const char *window_translate(const struct qp *qp, const struct object *pd, struct segment segment,
                             unsigned access, struct span *span);

/* journal.c */

int journal_open(struct call *call);

/* qp.c and qp_modify.c */

int create_qp(struct call *call);
int create_qp_ex(struct call *call);
int query_qp(struct call *call);
int destroy_qp(struct call *call);
int modify_qp(struct call *call);
/* As object_find(), for a QP's own handle or a shared one. */
struct qp *qp_find(struct call *call, uint64_t handle);
void qp_event(struct qp *qp, enum ibv_event_type type);
void qp_reset(struct qp *qp);
void qp_release(struct qp *qp);
/* Moves to ERR. The engine flushes the queues later, so this is safe in the middle of a step. */
void qp_break(struct qp *qp);
void qp_break_with_event(struct qp *qp, enum ibv_event_type type);

/* xrc.c */

int open_xrcd(struct call *call);
int close_xrcd(struct call *call);
struct xrc_domain *xrc_domain_of(const struct object *handle);
int create_receive_qp(struct call *call, const struct ib_uverbs_ex_create_qp *request);
int open_qp(struct call *call);

/* cq.c, receive.c and doorbell.c */

int create_cq(struct call *call);
int create_cq_ex(struct call *call);
int resize_cq(struct call *call);
int destroy_cq(struct call *call);
int create_srq(struct call *call);
int create_xrc_srq(struct call *call);
int modify_srq(struct call *call);
int query_srq(struct call *call);
int destroy_srq(struct call *call);
int alloc_doorbell_page(struct call *call);
int free_doorbell_page(struct call *call);

#endif
