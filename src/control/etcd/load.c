#include <dlfcn.h>
#include <pthread.h>

#include "control/etcd/client.h"
#include "util/error.h"
#include "util/fd.h"

#define CURL_NAME   "libcurl.so.4"
#define JSON_NAME   "libjson-c.so.5"
#define CRYPTO_NAME (OPENSSL_VERSION_NUMBER < 0x30000000 ? "libcrypto.so.1.1" : "libcrypto.so.3")

/* Returns NULL, and leaves dlerror() to say why. */
static void *find(const char *library, const char *symbol)
{
    void *handle = dlopen(library, RTLD_NOW | RTLD_NODELETE);
    void *found = handle ? dlsym(handle, symbol) : NULL;

    if (found)
        dlclose(handle);
    return found;
}

/* Before libcurl 7.84, two threads must not do this at once. */
static void start_curl(void)
{
    __typeof__(curl_global_init) *start;

    *(void **)&start = find(CURL_NAME, "curl_global_init");
    start(CURL_GLOBAL_DEFAULT);
}

#define OF_CURL(name)   {CURL_NAME, #name, &libs->name},
#define OF_JSON(name)   {JSON_NAME, #name, &libs->name},
#define OF_CRYPTO(name) {CRYPTO_NAME, #name, &libs->name},

int rdmxi_etcd_load(struct etcd_libs *libs)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const struct {
        const char *library;
        const char *name;
        void *place;
    } calls[] = {CURL_CALLS(OF_CURL) JSON_CALLS(OF_JSON) BASE64_CALLS(OF_CRYPTO)};
    int rc = 0;

    rdmxi_fd_guard();
    for (size_t i = 0; rc == 0 && i < ARRAY_LEN(calls); i++) {
        void *found = find(calls[i].library, calls[i].name);

        memcpy(calls[i].place, (const void *)&found, sizeof(found));
        if (!found)
            rc = fail(EOPNOTSUPP,
                      "cannot load what etcd needs (%s); install the libraries of curl, json-c and "
                      "OpenSSL, or meet in a memcached",
                      dlerror());
    }
    if (rc == 0)
        pthread_once(&once, start_curl);
    rdmxi_fd_unguard();
    return rc;
}
