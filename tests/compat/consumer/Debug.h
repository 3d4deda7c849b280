/* Such projects get their logging header, and what it includes, through Rdma.h. */
#include <cstdio>
