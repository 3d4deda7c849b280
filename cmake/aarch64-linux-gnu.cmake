# A toolchain file for Arm64, with Debian's cross compiler. -DCMAKE_SYSROOT=DIR says where the
# target's libraries are. Tests run under qemu-user.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
# QEMU keeps a record of each page that was ever mapped, and copies them all at a fork. In a bounded
# address space it uses the same pages again.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -R 8G -L ${CMAKE_SYSROOT}/)

set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
foreach(kind LIBRARY INCLUDE PACKAGE)
    set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${CMAKE_SYSROOT})
set(ENV{PKG_CONFIG_LIBDIR} ${CMAKE_SYSROOT}/usr/lib/aarch64-linux-gnu/pkgconfig)
