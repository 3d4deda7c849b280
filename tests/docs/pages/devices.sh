# shellcheck shell=bash disable=SC2016,SC2154 # page.sh sets the variables, and a block expands its own

reason() {
    run_console
}

settings_file() {
    RDMX_SETTINGS=$block expect_status 0 rdmx sim -- rdmx info
}
