# shellcheck shell=bash disable=SC2016 # the stand-ins expand these

# With stand-ins for the programs, whose short forms are tests of their own.
soak() {
    scripts_that_stop
    run_block

    mkdir -p built/{bin,tests/bin}
    printf '#!/bin/sh\nshift 2; exec "$@"\n' >built/bin/rdmx
    printf '#!/bin/sh\nshift 3; exec "$@"\n' >scripts/rxe-vm
    printf '#!/bin/sh\necho "$* $RDMX_TEST_SEED"; [ "$1" != "$BROKEN" ]\n' \
        >built/tests/bin/test-faults-kills
    chmod +x built/bin/* built/tests/bin/*
    expect_status 0 scripts/soak --build built --seed 7 --kills 51 kills
    expect_line out '^\[shm\] nodes rc 24 timed 7$'
    BROKEN=launcher expect_status 1 scripts/soak --build built kills
    expect_line err 'failed with status 1 on shm test-faults-kills launcher'
    expect_line out '^\[simulator\] simulator rc 20 timed 1$'
    expect_status 2 scripts/soak --kills 0
}
