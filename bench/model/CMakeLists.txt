pkg_check_modules(MODEL_VERBS REQUIRED IMPORTED_TARGET libibverbs)

add_executable(bench-model ends.c load.c)
target_link_libraries(bench-model PRIVATE PkgConfig::MODEL_VERBS Threads::Threads)
set_target_properties(bench-model PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
