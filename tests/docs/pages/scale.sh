# shellcheck shell=bash

# The test tools.bench.scale_suite_runs runs the suite itself.
bench() {
    scripts_that_stop
    run_block
}
