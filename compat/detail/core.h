/* SPDX-License-Identifier: Apache-2.0 */
/**
 * What is the same in every dialect of Rdma.h, and the compiled layer under their inline functions.
 *
 * `source` is always the local buffer and `dest` the remote address. A call that fails prints the
 * cause to standard error and returns false, NULL or -1. Any thread may make any call.
 * These headers need no more than C++11.
 */
#ifndef RDMX_COMPAT_CORE_H
#define RDMX_COMPAT_CORE_H

/* Programs count on getting all of these through Rdma.h, and their own Debug.h too. */
#include <assert.h>
#include <infiniband/verbs.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#include <cstring>
#include <list>
#include <string>

#if __has_include("Debug.h")
#include "Debug.h"
#endif

#define forceinline inline __attribute__((always_inline))

#ifndef MAX_POST_LIST
#define MAX_POST_LIST 32
#endif

/* Peers exchange none of these, so they are fixed. UD_PKEY is a Q_Key. */
#define DCT_ACCESS_KEY 3185
#define UD_PKEY        0x11111111
#define PSN            3185

/** An open port. It may be copied; the copies stand for the same context. */
struct RdmaContext {
    uint8_t devIndex = 0;
    uint8_t port = 0;
    int gidIndex = 0;
    ibv_context *ctx = nullptr;
    ibv_pd *pd = nullptr;
    uint16_t lid = 0;
    ibv_gid gid = {};
};

struct Region {
    uint64_t source;
    uint32_t size;
    uint64_t dest;
};

/** A DC target. Initiators name it by dct_num and DCT_ACCESS_KEY; its receives go on srq. */
struct ibv_exp_dct {
    ibv_context *context;
    ibv_pd *pd;
    ibv_cq *cq;
    ibv_srq *srq;
    uint32_t dct_num;
    uint8_t port;
};

#pragma GCC visibility push(default)

/** The bytes of on-chip memory that the device has or emulates, once a context is open. */
extern int kMaxDeviceMemorySize;

/** Close a context, and the QPs, DC targets and regions that were made on it here. */
bool destoryContext(RdmaContext *context);

/** Register @mmSize bytes at @mm, with every right. */
ibv_mr *createMemoryRegion(uint64_t mm, uint64_t mmSize, RdmaContext *ctx);

/** Allocate @mmSize zeroed bytes on the device. Their addresses start at zero, whatever @mm. */
ibv_mr *createMemoryRegionOnChip(uint64_t mm, uint64_t mmSize, RdmaContext *ctx);

/** Describe the route to a peer, for ibv_create_ah(). */
void fillAhAttr(ibv_ah_attr *attr, uint32_t remoteLid, uint8_t *remoteGid, RdmaContext *context);

/** The three steps that connect an RC or UC QP, and the one that readies a UD QP. */
bool modifyQPtoInit(ibv_qp *qp, RdmaContext *context);
bool modifyQPtoRTR(ibv_qp *qp, uint32_t remoteQPN, uint16_t remoteLid, uint8_t *gid,
                   RdmaContext *context);
bool modifyQPtoRTS(ibv_qp *qp);
bool modifyUDtoRTS(ibv_qp *qp, RdmaContext *context);

/**
 * Wait for @pollNumber completions. @wc is one entry, not an array: it gets the last of them.
 * Returns @pollNumber, or -1 if any of them failed; @wc then has the first that did.
 * A wait for this thread's own requests also gives -1 after 10 s without a completion.
 */
int pollWithCQ(ibv_cq *cq, int pollNumber, ibv_wc *wc);

/**
 * Take up to @pollNumber completions into the array @wc, without waiting. Returns how many, all of
 * them successes, or -1 when the next one is a failure, which is then in wc[0].
 */
int pollOnce(ibv_cq *cq, int pollNumber, ibv_wc *wc);

/** Send on a UD QP. The data arrives 40 bytes into the receiver's buffer. */
bool rdmaSend(ibv_qp *qp, uint64_t source, uint64_t size, uint32_t lkey, ibv_ah *ah,
              uint32_t remoteQPN, bool isSignaled = false);

bool rdmaReceive(ibv_qp *qp, uint64_t source, uint64_t size, uint32_t lkey, uint64_t wr_id = 0);
bool rdmaReceive(ibv_srq *srq, uint64_t source, uint64_t size, uint32_t lkey);

/** Print the state of @qp to standard output. */
void rdmaQueryQueuePair(ibv_qp *qp);

/** Set kMaxDeviceMemorySize from the device behind @ctx, and print it to standard output. */
void checkDMSupported(ibv_context *ctx);

int ibv_exp_destroy_dct(ibv_exp_dct *dct);

namespace rdmx_compat
{

constexpr uint64_t all_bits = ~uint64_t{0};
constexpr uint64_t log_word = 3;

enum class Verb : uint8_t {
    read,
    write,
    send,
    cas,
    faa,
    faa_to_bit, /* the mask is the index of the one bit whose carry is dropped */
};

/** Where a request works. The size of an atomic is log2 of its word's bytes. */
struct Place {
    uint64_t source;
    uint64_t dest;
    uint64_t size;
    uint32_t lkey;
    uint32_t rkey;
};

/** One request. On a 16-byte word, each operand is the address of two 64-bit halves. */
struct Request {
    Verb verb;
    bool fenced;
    int32_t imm;
    Place place;
    uint64_t value; /* what a CAS stores or an FAA adds */
    uint64_t mask;  /* the bits that a CAS stores, or the boundaries of an FAA */
    uint64_t compare;
    uint64_t compare_mask;
};

/** Requests that are read one at a time, so that a caller's array of any length needs no copy. */
struct Chain {
    const void *items;
    int count;
    Request (*at)(const void *items, int index);
};

/** Whether a device's number is its place in the list of devices, or the end of its name. */
enum class Numbering : uint8_t {
    by_index,
    by_name,
};

bool open_context(RdmaContext *context, int device, Numbering numbering, uint8_t port,
                  int gid_index);
bool open_qp(ibv_qp **qp, ibv_qp_type type, ibv_cq *send_cq, ibv_cq *recv_cq, RdmaContext *context,
             uint32_t depth, uint32_t max_inline);
bool open_dct(ibv_exp_dct **dct, ibv_cq *cq, RdmaContext *context, uint32_t depth);

/** Post @chain in order, waiting for room if need be. Only its last request can be signalled. */
bool post(const char *call, ibv_qp *qp, const Chain &chain, bool signal, uint64_t wr_id);
bool post_one(const char *call, ibv_qp *qp, const Request &request, bool signal, uint64_t wr_id);
bool post_two(const char *call, ibv_qp *qp, const Request &first, const Request &second,
              bool signal, uint64_t wr_id);

int poll_cq(ibv_cq *cq, int max, ibv_wc *wc);
int modify_qp(ibv_qp *qp, ibv_qp_attr *attr, int mask);
int query_qp(ibv_qp *qp, ibv_qp_attr *attr, int mask, ibv_qp_init_attr *created);
ibv_qp_ex *qp_to_qp_ex(ibv_qp *qp);
int destroy_cq(ibv_cq *cq);
int destroy_qp(ibv_qp *qp);
int dereg_mr(ibv_mr *mr);

} // namespace rdmx_compat

#pragma GCC visibility pop

/*
 * The library keeps state behind these objects, so these verbs have to go through it. They
 * mean what they always did, and pass on objects that it does not know.
 */
#define ibv_poll_cq(...)     rdmx_compat::poll_cq(__VA_ARGS__)
#define ibv_modify_qp(...)   rdmx_compat::modify_qp(__VA_ARGS__)
#define ibv_query_qp(...)    rdmx_compat::query_qp(__VA_ARGS__)
#define ibv_qp_to_qp_ex(...) rdmx_compat::qp_to_qp_ex(__VA_ARGS__)
#define ibv_destroy_cq(...)  rdmx_compat::destroy_cq(__VA_ARGS__)
#define ibv_destroy_qp(...)  rdmx_compat::destroy_qp(__VA_ARGS__)
#define ibv_dereg_mr(...)    rdmx_compat::dereg_mr(__VA_ARGS__)

#endif
