/* Every port of every RDMA device of this host, usable or not. */
#ifndef RDMX_BACKEND_VERBS_SURVEY_H
#define RDMX_BACKEND_VERBS_SURVEY_H

#include "backend/verbs/internal.h"

struct candidate {
    struct rdmx_port port;
    struct ibv_device *device; /* NULL if libibverbs does not list it */
    int error;                 /* the positive errno that goes with port.problem */
};

struct survey {
    struct verbs_lib *lib;
    struct ibv_device **devices;
    struct candidate *ports;
    size_t count;
};

/* Each adds to a survey that started as {.lib = ...}. With @only, no other device is opened. */
int rdmxi_survey_host(struct survey *survey, const char *only);
int rdmxi_survey_device(struct survey *survey, struct ibv_context *raw);
void rdmxi_survey_free(struct survey *survey);

COLD int rdmxi_survey_open_failed(const struct ibv_device *device, int error);

#endif
