/* The settings file. The rest of settings.c serves every back end: see core/backend.h. */
#ifndef RDMX_SETTINGS_H
#define RDMX_SETTINGS_H

#include "rdma.h"

/* Fill in what is still unset from the file that @opts names, if any, for this kind of device. */
int rdmxi_settings_from_file(struct rdmx_ctx_opts *opts, uint32_t vendor_id, uint32_t part_id);

#endif
