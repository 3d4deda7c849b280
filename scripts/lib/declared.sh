# shellcheck shell=bash
# What public headers declare. clang-format starts each declaration in the first column.

# declared_symbols HEADER...: functions and variables, with a line for each overload.
declared_symbols() {
    sed -nE '/^#pragma GCC visibility push/,/^#pragma GCC visibility pop/ {
                 /^(typedef|constexpr) /d
                 s/^([a-zA-Z][^(]*[ *])?([a-zA-Z_][a-zA-Z_0-9]*)\(.*/\2/p
                 s/^extern .*[ *]([a-zA-Z_0-9]+);$/\1/p
             }' "$@"
}

# declared_types HEADER...: such as "struct rdmx_local", but for the opaque ones.
declared_types() {
    sed -nE 's/^((struct|union|enum) rdmx_[a-z_0-9]+) \{.*/\1/p
             s/^typedef [^(]*[ *](rdmx_[a-z_0-9]+)[(;].*/\1/p' "$@"
}
