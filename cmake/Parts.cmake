# Finds what rdmx is built on, and sets with_PART for each optional part. A part that lacks something
# is left out with one line, which also goes to left-out.txt for the scripts to show. All that the
# build cannot do without is named in one error.

include(CheckCSourceCompiles)
include(CheckLanguage)
include(CheckSymbolExists)

set(RDMX_REQUIRE "" CACHE STRING
    "Parts that must not be left out: all, or some of memcached;rdma_cm;etcd;commands;simulator;compat;peers")
set(parts memcached rdma_cm etcd commands simulator compat peers)
foreach(name ${parts})
    set(with_${name} OFF)
endforeach()
foreach(name ${RDMX_REQUIRE})
    if(NOT name IN_LIST parts AND NOT name STREQUAL "all")
        message(FATAL_ERROR "RDMX_REQUIRE names '${name}', which is not 'all' or among: ${parts}")
    endif()
endforeach()
set(required library ${RDMX_REQUIRE})
if(RDMX_TESTS OR RDMX_BENCHMARKS)
    list(APPEND required tests memcached rdma_cm commands simulator)
endif()
if("simulator" IN_LIST required OR "peers" IN_LIST required)
    list(APPEND required commands)
endif()

set(left_out "")  # lines for the user
set(lacking "")   # what the required parts lack
set(absent "")    # what the part at hand lacks

# look_for(PREFIX MODULE...): as pkg_check_modules(), and adds each module that is missing to absent.
macro(look_for prefix)
    pkg_check_modules(${prefix} QUIET IMPORTED_TARGET ${ARGN})
    if(NOT ${prefix}_FOUND)
        foreach(module ${ARGN})
            pkg_check_modules(RDMX_MODULE QUIET ${module})
            if(NOT RDMX_MODULE_FOUND)
                list(APPEND absent ${module})
            endif()
        endforeach()
    endif()
endmacro()

# packages_for(OUT NAME...): the packages that have those modules or programs, in OUT_debian and
# OUT_fedora.
function(packages_for out)
    list(TRANSFORM ARGN REPLACE ">=.*" "" OUTPUT_VARIABLE names)
    file(STRINGS ${PROJECT_SOURCE_DIR}/scripts/packages rows REGEX "^[^# ]+ +[^ ]+ +[^ ]")
    set(debian "")
    set(fedora "")
    foreach(row ${rows})
        string(REGEX MATCHALL "[^ ]+" gives "${row}")
        list(POP_FRONT gives deb rpm)
        foreach(name ${names})
            if(name IN_LIST gives)
                list(APPEND debian ${deb})
                list(APPEND fedora ${rpm})
            endif()
        endforeach()
    endforeach()
    foreach(system debian fedora)
        list(REMOVE_DUPLICATES ${system})
        list(JOIN ${system} " " ${system})
    endforeach()
    set(${out}_debian "${debian}" PARENT_SCOPE)
    set(${out}_fedora "${fedora}" PARENT_SCOPE)
endfunction()

# leave_out(WHAT): says that the build has no WHAT, for want of what is absent.
macro(leave_out what)
    packages_for(cure ${absent})
    list(JOIN absent ", " names)
    set(line "no ${what}: ${names} not found")
    if(cure_debian)
        string(APPEND line " (Debian: ${cure_debian}, Fedora and RHEL: ${cure_fedora})")
    endif()
    message(STATUS "rdmx has ${line}")
    string(APPEND left_out "${line}\n")
endmacro()

# part(NAME WHAT): closes the search for a part.
macro(part name what)
    if(NOT absent)
        set(with_${name} ON)
    elseif("${name}" IN_LIST required OR "all" IN_LIST required)
        list(APPEND lacking ${absent})
    else()
        leave_out("${what}")
    endif()
    set(absent "")
endmacro()

# Only the headers of rdma-core are used, as its libraries are loaded at run time. XXH3 has had its
# present values since 0.8.
look_for(VERBS libibverbs>=1.11 libmlx5)
look_for(XXHASH libxxhash>=0.8)
look_for(INIH inih)
part(library "")

look_for(MEMCACHED libmemcached)
part(memcached "jobs that meet in memcached")

look_for(RDMACM librdmacm)
part(rdma_cm "rdma_cm or iWARP")

if(RDMX_ETCD)
    look_for(ETCD_CLIENT libcurl json-c>=0.15 libcrypto>=1.1)
    part(etcd "jobs that meet in etcd")
endif()

if(RDMX_TOOLS)
    look_for(JSON_C json-c>=0.14)
    part(commands "commands (rdmx, rdmx-ycsb)")
    set(RDMX_TOOLS ${with_commands})
endif()

if(RDMX_TOOLS)
    if(NOT RDMX_LINUX_SUITS_SIMULATOR)
        unset(RDMX_LINUX_SUITS_SIMULATOR CACHE) # the headers may have been renewed
    endif()
    check_c_source_compiles([[
        #include <linux/seccomp.h>
        #include <rdma/mlx5_user_ioctl_cmds.h>
        #include <sys/syscall.h>
        #if defined(__x86_64__) || defined(__aarch64__)
        int main(void) { return MLX5_IB_OBJECT_UAR + SECCOMP_USER_NOTIF_FLAG_CONTINUE + __NR_pidfd_getfd; }
        #endif]] RDMX_LINUX_SUITS_SIMULATOR)
    if(NOT RDMX_LINUX_SUITS_SIMULATOR)
        set(absent "the headers of Linux 5.7 or later for x86-64 or Arm64")
    endif()
    part(simulator "simulator (rdmx sim)")
endif()

if(RDMX_COMPAT)
    if(NOT CMAKE_CXX_COMPILER)
        unset(CMAKE_CXX_COMPILER CACHE) # or check_language() would not look again
    endif()
    check_language(CXX)
    if(NOT CMAKE_CXX_COMPILER)
        set(absent c++)
    endif()
    part(compat "Rdma.h for the Sherman family")
endif()

if(RDMX_BENCHMARKS AND RDMX_TOOLS)
    look_for(PEERS benchmark ucx libfabric valgrind)
    part(peers "benchmarks that count instructions or time a peer")
endif()

if(RDMX_TESTS)
    look_for(CMOCKA cmocka)
    part(tests "")
endif()

if(lacking)
    list(REMOVE_DUPLICATES lacking)
    packages_for(cure ${lacking})
    list(JOIN lacking ", " names)
    message(FATAL_ERROR " This build of rdmx needs ${names}. An administrator can run\n"
        "   on Debian and Ubuntu: apt-get install ${cure_debian}\n"
        "   on Fedora and RHEL:   dnf install ${cure_fedora}\n"
        " Or install them in a folder of your own, and name it in CMAKE_PREFIX_PATH.")
endif()

# The build does not need this one, and it may be installed at any time.
if(RDMX_TOOLS)
    find_program(RDMX_MEMCACHED_PROGRAM memcached PATHS ENV PATH NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
    if(NOT RDMX_MEMCACHED_PROGRAM)
        set(absent memcached)
        leave_out("jobs on this host alone, such as rdmx launch starts")
    endif()
    unset(RDMX_MEMCACHED_PROGRAM CACHE)
endif()
file(WRITE ${PROJECT_BINARY_DIR}/left-out.txt "${left_out}")

set(CMAKE_REQUIRED_INCLUDES ${VERBS_INCLUDE_DIRS})
check_symbol_exists(mlx5dv_wr_raw_wqe infiniband/mlx5dv.h RDMX_HAVE_RAW_WQE)
unset(CMAKE_REQUIRED_INCLUDES)
