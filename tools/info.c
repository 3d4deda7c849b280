/* SPDX-License-Identifier: Apache-2.0 */
/* rdmx info: what this host has, and what is wrong with it. */
#include <stdio.h>

#include "report.h"

static const char help[] =
    "Usage: rdmx info [--json]\n"
    "\n"
    "Lists this host's RDMA ports, the device that a program would get and why, what that\n"
    "device can do, and what is wrong with this host along with the cure. $RDMX_DEVICE and\n"
    "the other variables count.\n"
    "\n"
    "  --json      print the same as one JSON object\n"
    "  -h, --help  print this text\n"
    "  --version   print the version\n"
    "\n"
    "Exit status: 1 if no device can be opened, 2 for a usage error.\n";

int run_info(int argc, char **argv)
{
    static const struct option options[] = {
        {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    struct rdmx_ctx *ctx;
    bool json = false;

    while (next_option(argc, argv, options, help) != -1)
        json = true;
    refuse_operands(argc, argv);

    struct json_object *report = describe(&ctx);
    int status = ctx ? 0 : STATUS_FAILED;

    if (json)
        puts(json_object_to_json_string_ext(report, JSON_C_TO_STRING_PRETTY |
                                                        JSON_C_TO_STRING_SPACED |
                                                        JSON_C_TO_STRING_NOSLASHESCAPE));
    else
        print_report(report);
    json_object_put(report);
    rdmx_ctx_close(ctx);
    return status;
}
