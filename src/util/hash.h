/* xxHash, compiled in so that the library does not link it. */
#ifndef RDMX_UTIL_HASH_H
#define RDMX_UTIL_HASH_H

/* Static analysis gets the declarations alone, since the findings inside are not ours. */
#ifndef __clang_analyzer__
#define XXH_INLINE_ALL
#endif
#include <xxhash.h>

#endif
