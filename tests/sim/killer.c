/* Preloaded into the simulator, this kills its nth process just after the nth read of its memory.
 */
#include <poll.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved */
ssize_t process_vm_readv(pid_t pid, const struct iovec *local, unsigned long local_count,
                         const struct iovec *remote, unsigned long remote_count,
                         unsigned long flags)
{
    static unsigned processes, reads;
    static pid_t victim;
    ssize_t length =
        syscall(SYS_process_vm_readv, pid, local, local_count, remote, remote_count, flags);

    if (length < 0)
        return length;
    if (pid != victim) {
        victim = pid;
        processes++;
        reads = 0;
    }
    if (++reads == processes) {
        struct pollfd death = {(int)syscall(SYS_pidfd_open, pid, 0), POLLIN, 0};

        kill(pid, SIGKILL);
        poll(&death, 1, 30000);
        close(death.fd);
    }
    return length;
}
