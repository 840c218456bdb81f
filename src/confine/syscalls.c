#include "confine/syscalls.h"

#include <asm/termbits.h>
#include <linux/fs.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/checked.h"

/* By name, since no architecture has them all. libc falls back on these when others fail. */
/* clang-format off */
static const char *const allowed[] = {
    /* Memory */
    "brk", "madvise", "mincore", "mmap", "mmap2", "mprotect", "mremap", "munmap",
    /* Descriptors */
    "_llseek", "close", "dup", "dup2", "dup3", "fadvise64", "fadvise64_64", "arm_fadvise64_64",
    "fcntl", "fcntl64", "lseek", "pipe2", "pread64", "preadv", "preadv2", "pwrite64", "read",
    "readahead", "readv", "write", "writev",
    /* Looking at files. Landlock decides which may be opened. */
    "access", "chdir", "faccessat", "faccessat2", "fgetxattr", "fstat", "fstat64", "fstatat64",
    "fstatfs", "fstatfs64", "getcwd", "getdents64", "getxattr", "inotify_add_watch",
    "inotify_init1", "inotify_rm_watch", "lgetxattr", "lstat", "lstat64", "newfstatat", "open",
    "openat", "readlink", "readlinkat", "stat", "stat64", "statfs", "statfs64", "statx",
    /* Writing them, where Landlock lets it */
    "fallocate", "fdatasync", "fsync", "ftruncate", "ftruncate64", "link", "linkat", "mkdir",
    "mkdirat", "rename", "renameat", "renameat2", "rmdir", "symlink", "symlinkat", "unlink",
    "unlinkat", "sync_file_range", "sync_file_range2", "utimensat", "utimensat_time64",
    /* Threads, waiting and time */
    "clock_getres", "clock_gettime", "clock_gettime64", "clock_nanosleep", "clock_nanosleep_time64",
    "eventfd2", "exit", "exit_group", "futex", "futex_time64", "gettimeofday", "nanosleep", "poll",
    "ppoll", "ppoll_time64", "restart_syscall", "rseq", "sched_getaffinity", "sched_yield",
    "set_robust_list", "time", "wait4",
    /* Its own signals */
    "rt_sigaction", "rt_sigprocmask", "rt_sigreturn", "rt_sigtimedwait", "sigaltstack", "signalfd4",
    "sigreturn",
    /* Itself */
    "getegid", "getegid32", "geteuid", "geteuid32", "getgid", "getgid32", "getpid", "getrandom",
    "getrlimit", "getrusage", "gettid", "getuid", "getuid32", "setsid", "sysinfo", "ugetrlimit",
    "uname",
    /* Sockets that it has */
    "recv", "recvfrom", "recvmsg", "send", "sendmsg", "sendto", "shutdown",
#ifdef SANITIZED
    "clone", "execve", "fork", "getppid", "pipe", "prctl", "prlimit64", "ptrace", "vfork",
    "arch_prctl", "getdents", "set_tid_address",
#endif
};
/* clang-format on */

/* A call that is allowed when the masked bits of one argument have this value. */
struct condition {
    int call;
    unsigned argument;
    uint64_t mask;
    uint64_t value;
};

#define INT_BITS UINT32_MAX

static int allow_if(scmp_filter_ctx filter, struct condition when)
{
    return seccomp_rule_add(filter, SCMP_ACT_ALLOW, when.call, 1,
                            SCMP_CMP(when.argument, SCMP_CMP_MASKED_EQ, when.mask, when.value));
}

static int allow_conditional(scmp_filter_ctx filter)
{
    const struct condition conditions[] = {
        /* Threads, but no process. clone3 hides its flags from a filter. */
        {SCMP_SYS(clone), 0, CLONE_THREAD, CLONE_THREAD},
        {SCMP_SYS(tgkill), 0, INT_BITS, (uint64_t)getpid()},
        {SCMP_SYS(prlimit64), 0, INT_BITS, 0},
        {SCMP_SYS(prctl), 0, INT_BITS, PR_SET_NAME},
        {SCMP_SYS(prctl), 0, INT_BITS, PR_SET_PDEATHSIG},
        /* Above all not TIOCSTI, which types into the terminal. */
        {SCMP_SYS(ioctl), 1, INT_BITS, TCGETS},
#ifdef TCGETS2 /* which isatty uses from glibc 2.42 */
        {SCMP_SYS(ioctl), 1, INT_BITS, TCGETS2},
#endif
        {SCMP_SYS(ioctl), 1, INT_BITS, TIOCGWINSZ},
        {SCMP_SYS(ioctl), 1, INT_BITS, FIONREAD},
        {SCMP_SYS(ioctl), 1, INT_BITS, FS_IOC_GETVERSION},
    };
    int result = 0;

    for (size_t i = 0; i < COUNT_OF(conditions) && result == 0; i++)
        result = allow_if(filter, conditions[i]);
    return result;
}

/* libc connects anew each time that the system logger has been restarted. */
static int allow_syslog(scmp_filter_ctx filter)
{
    int result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 2,
                                  SCMP_A0(SCMP_CMP_EQ, AF_UNIX, 0),
                                  SCMP_A1(SCMP_CMP_EQ, SOCK_DGRAM | SOCK_CLOEXEC, 0));

    return result < 0 ? result : seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(connect), 0);
}

/* As libseccomp: 0, or a negative errno. */
static int load_filter(scmp_filter_ctx filter, bool syslog)
{
    int result = allow_conditional(filter);

    for (size_t i = 0; i < COUNT_OF(allowed) && result == 0; i++) {
        int call = seccomp_syscall_resolve_name(allowed[i]);

        if (call >= 0)
            result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 0);
    }
    if (result == 0 && syslog)
        result = allow_syslog(filter);
    /* Else Linux before 5.16 slows a filtered process down, to guard what runs foreign code. */
    seccomp_attr_set(filter, SCMP_FLTATR_CTL_SSB, 1);
    return result < 0 ? result : seccomp_load(filter);
}

int restrict_syscalls(bool syslog, struct error *error)
{
    /* A kernel that has filters complains of the missing program instead. */
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, NULL, 0, 0) < 0 && errno != EFAULT)
        return 0;
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    int result = filter ? load_filter(filter, syslog) : -ENOMEM;

    seccomp_release(filter);
    return result < 0 ? fail_code(error, -result, "seccomp: %s", strerror(-result)) : 0;
}
