target_sources(rdmx_objects PRIVATE
    addresses.c
    board.c
    bulk.c
    copies.c
    endpoint.c
    link.c
    packets.c
    peer.c
    ports.c
    progress.c
    receive.c
    rings.c
    rpc.c
    send.c
    wait.c
    wire.c)
