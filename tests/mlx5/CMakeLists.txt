# These look into the back end's rings, so they see the library's private headers.
pkg_check_modules(MLX5 REQUIRED IMPORTED_TARGET libmlx5 libibverbs)

rdmx_test_program(test-mlx5-reference reference.c LIBS rdmx_private)
rdmx_test_program(test-mlx5-blueflame blueflame.c LIBS rdmx_private)
rdmx_test_program(test-mlx5-twins twins.c LIBS rdmx_test_support rdmx_private PkgConfig::MLX5)
rdmx_test_program(test-mlx5-choice choice.c LIBS rdmx_inside rdmx_test_support)

rdmx_test(mlx5-reference ON host COMMAND test-mlx5-reference)
rdmx_test(mlx5-blueflame ON host COMMAND test-mlx5-blueflame LABELS portable)
rdmx_test(mlx5-twins ON sim-mlx5 COMMAND test-mlx5-twins)
rdmx_test(mlx5-choice ON host COMMAND rdmx_command sim --doorbell-pages 16 --
    $<TARGET_FILE:test-mlx5-choice>)
# A device that answers later than the loopback check waits.
rdmx_test(mlx5-fallback ON host COMMAND rdmx_command sim --latency 2200000 --
    $<TARGET_FILE:test-mlx5-choice> slow)
