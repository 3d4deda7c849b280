target_sources(rdmx_objects PRIVATE
    completion.c
    connectx.c
    context.c
    detect.c
    events.c
    firmware.c
    fork.c
    interop.c
    load.c
    marks.c
    memory.c
    paths.c
    post.c
    qp.c
    queues.c
    route.c
    survey.c
    xrc.c)

if(with_rdma_cm)
    target_sources(rdmx_objects PRIVATE cm.c cm_calls.c cm_listener.c datagrams.c iwarp.c)
    target_include_directories(rdmx_objects SYSTEM PRIVATE ${RDMACM_INCLUDE_DIRS})
else()
    target_sources(rdmx_objects PRIVATE cm_absent.c)
    target_compile_definitions(rdmx_objects PRIVATE RDMX_NO_RDMA_CM)
endif()
if(NOT RDMX_HAVE_RAW_WQE)
    target_compile_definitions(rdmx_objects PRIVATE RDMX_NO_RAW_WQE)
endif()
