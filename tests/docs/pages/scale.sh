# shellcheck shell=bash

# The tests tools.bench.*_suite_runs run the suites themselves.
bench() {
    scripts_that_stop
    run_block
}
