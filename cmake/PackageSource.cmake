# Read by CPack as it starts: keeps Git's files and build folders, whatever their names, out of the
# source archive.

cmake_policy(VERSION 3.18)

if(NOT CPACK_INSTALLED_DIRECTORIES)
    return()
endif()

list(GET CPACK_INSTALLED_DIRECTORIES 0 source)
file(GLOB_RECURSE left_out ${source}/CMakeCache.txt)
list(TRANSFORM left_out REPLACE "/CMakeCache\\.txt$" "")
# The scripts' folders go by name: one that is being configured has no cache yet.
list(APPEND left_out ${source}/.git ${source}/build ${source}/build-)
list(TRANSFORM left_out REPLACE "[][+.*?()^$|\\]" "\\\\\\0")
list(TRANSFORM left_out REPLACE "/build-$" "/build-[^/]*")
list(TRANSFORM left_out REPLACE ".+" "^\\0(/|$)")
set(CPACK_IGNORE_FILES ${left_out})
