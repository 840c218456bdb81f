/* A library that few mounts need is loaded when one does, so that it does not slow the others. */
#ifndef UTIL_LIBRARY_H
#define UTIL_LIBRARY_H

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): these are names and lists */
#define LIBRARY_QUOTE(name) #name
#define LIBRARY_POINTER(name) __typeof__(name) *name;
#define LIBRARY_FIND(name) && (*(void **)&pointers->name = dlsym(handle, LIBRARY_QUOTE(name)))

/*
 * FUNCTIONS(X) gives X(function) for each one that is called. This defines NAME, a struct with a
 * pointer to each, and NAME_load(), which must have returned true before any is used.
 */
#define LIBRARY(name, soname, FUNCTIONS) \
    static struct { FUNCTIONS(LIBRARY_POINTER) bool found; } name; \
    static void name##_open(void) \
    { \
        __typeof__(name) *pointers = &name; \
        void *handle = dlopen(soname, RTLD_NOW); \
        name.found = handle FUNCTIONS(LIBRARY_FIND); \
    } \
    static bool name##_load(void) \
    { \
        static pthread_once_t once = PTHREAD_ONCE_INIT; \
        return pthread_once(&once, name##_open) == 0 && name.found; \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

#define LIBPNG "libpng16.so.16"
#define LIBZSTD "libzstd.so.1"

/* The end of a message, such as "is compressed with Snappy, and ". */
#define LIBRARY_MISSING(soname, package)                                                           \
    soname " cannot be loaded; install your system's package of it, such as " package

#endif
