/* The seccomp half of confinement. */
#ifndef CONFINE_SYSCALLS_H
#define CONFINE_SYSCALLS_H

#include <stdbool.h>

#include "util/error.h"

/* A sanitizer traces the threads to find leaks, and starts a symbolizer to report. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZED 1
#endif
#endif

/* From here on, a system call that weightfs has no use for fails with ENOSYS. */
int restrict_syscalls(bool syslog, struct error *error);

#endif
