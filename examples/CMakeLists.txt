if(NOT RDMX_TESTS)
    return()
endif()
enable_language(CXX)

# example(NAME OUTPUT [LAUNCHER...] [ON WHERE...] [SIM OPTION...]): builds NAME.c or NAME.cpp, and
# tests that it prints OUTPUT, by default on each device.
function(example name output)
    cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "ON;SIM")
    if(NOT arg_ON)
        set(arg_ON ${everywhere})
    endif()
    file(GLOB source ${name}.c ${name}.cpp)
    add_executable(${name}-example ${source})
    target_link_libraries(${name}-example PRIVATE rdmx Threads::Threads)
    set_target_properties(${name}-example PROPERTIES
        OUTPUT_NAME ${name}
        RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    rdmx_test(examples.${name} ON ${arg_ON} SIM ${arg_SIM}
        COMMAND ${PROJECT_SOURCE_DIR}/tests/tools/prints.sh ${output}
            ${arg_UNPARSED_ARGUMENTS} $<TARGET_FILE:${name}-example>)
endfunction()

example(primitives "tag 42: lock taken, read \"hello\"")
example(log "note: using shm through shm: shared memory was asked for" ON shm)
example(any_fabric "written: hello")
example(counter "4 nodes counted to 4000" rdmx launch --memory-nodes 2 --compute-nodes 4 --size 1M --)
example(locks "300 transfers, 0 wrong sums" rdmx launch --compute-nodes 3 --size 1M --)
example(queue "300 items from 3 producers, 0 out of order" rdmx launch --compute-nodes 4 --size 1M --)
example(rpc "3 clients took 600 tickets" rdmx launch --compute-nodes 4 --size 1M --)
example(addresses "Bob <bob@example.org>, Carol <carol@example.org>, and no more"
    rdmx launch --size 1M --)
example(smallbank "96 transactions, 0 unaccounted for"
    rdmx launch --memory-nodes 2 --compute-nodes 3 --size 1M --)
example(triggered "2 stores: lock taken, read \"later\"" ON sim-mlx5)
example(xrc "one connection reached 3 servers"
    ${PROJECT_SOURCE_DIR}/tests/paths/examples.sh xrc ON ${simulated})
example(migrate "on port 2, with 0 additions lost"
    ${PROJECT_SOURCE_DIR}/tests/paths/examples.sh migrate ON sim-mlx5 SIM --ports 2)

add_subdirectory(tutorial)

# Open MPI, allowed to run as root and on fewer cores than ranks, and kept to loopback.
find_package(MPI COMPONENTS C QUIET)
if(MPI_C_FOUND)
    add_executable(mpi-example mpi.c)
    target_link_libraries(mpi-example PRIVATE rdmx MPI::MPI_C)
    set_target_properties(mpi-example PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    rdmx_test(examples.mpi ON shm sim-mlx5
        COMMAND ${PROJECT_SOURCE_DIR}/tests/tools/prints.sh "4 of 4 ranks got their neighbour's block"
            ${MPIEXEC_EXECUTABLE} --allow-run-as-root --oversubscribe --bind-to none -np 4
            --mca plm isolated --mca oob_tcp_if_include lo --mca pml ob1 --mca osc sm
            --mca btl self,tcp --mca btl_tcp_if_include lo $<TARGET_FILE:mpi-example>)
else()
    rdmx_test(examples.mpi ON shm COMMAND sh -c "echo 'Open MPI is not installed' && exit 77")
endif()

# adopt.c is built and run by tests/verbs, and store.c by tests/ycsb.
