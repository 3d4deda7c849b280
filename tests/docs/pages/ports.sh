# shellcheck shell=bash disable=SC2154 # page.sh sets the variables

several_ports() {
    stand_in counter counter
    run_block ./counter 'rdmx sim --devices 2 -- rdmx launch --size 1M -- ./counter'
    expect_text out '1 nodes counted to 1000'
}

memory_node() {
    stand_in counter counter
    edited_block 'rdmx serve --size 8G' $'rdmx serve --size 1M &\n./counter && wait $!' >commands
    expect_status 0 rdmx sim --ports 2 -- rdmx launch --memory-nodes 0 -- \
        env -u RDMX_RANK RDMX_MEMORY_NODES=1 bash -eo pipefail commands
    expect_text out '1 nodes counted to 1000'
}
