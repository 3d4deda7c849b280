/* Faults on demand, for a test that runs under the simulator. */
#ifndef RDMX_SUPPORT_CONTROL_H
#define RDMX_SUPPORT_CONTROL_H

/* Make a control request, in which "self" is this process. A refusal fails the test. */
__attribute__((format(printf, 1, 2))) void tell_simulator(const char *format, ...);

/* A port such as "mlx5_0:1", until the test ends or releases that name. */
void take_down(const char *port);

#endif
