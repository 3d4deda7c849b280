/*
 * What Linux has gained since the oldest headers that we build with. A kernel that lacks one of
 * these refuses it, and we do without.
 */
#ifndef RDMX_UTIL_LINUX_H
#define RDMX_UTIL_LINUX_H

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#ifndef UFFD_USER_MODE_ONLY /* 5.11 */
#define UFFD_USER_MODE_ONLY 1
#endif

#ifndef UFFDIO_CONTINUE /* 5.13 */
struct uffdio_continue {
    struct uffdio_range range;
    __u64 mode;
    __s64 mapped;
};
#define UFFDIO_CONTINUE _IOWR(UFFDIO, 0x07, struct uffdio_continue)
#endif

#ifndef MADV_POPULATE_WRITE /* 5.14 */
#define MADV_POPULATE_READ  22
#define MADV_POPULATE_WRITE 23
#endif

#ifndef MADV_COLLAPSE /* 6.1 */
#define MADV_COLLAPSE 25
#endif

#endif
