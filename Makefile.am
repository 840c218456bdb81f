AM_CPPFLAGS = -include config.h -I$(srcdir)/src $(DEPS_CFLAGS) $(PNG_CFLAGS) $(ZSTD_CFLAGS)
AM_CFLAGS = $(PROJECT_CFLAGS)
AM_LDFLAGS = $(PROJECT_LDFLAGS)
ARFLAGS = cr

# Everything below the front ends: shared by the command, the unit tests and the fuzzers.
noinst_LIBRARIES = src/libweightfs.a
src_libweightfs_a_SOURCES =
CORE_LIBS = src/libweightfs.a $(DEPS_LIBS)
LDADD = $(CORE_LIBS)

check_PROGRAMS =
EXTRA_PROGRAMS =
TESTS =
CLEANFILES = $(EXTRA_PROGRAMS)
EXTRA_DIST =

include src/local.am
include tests/local.am
include tests/unit/local.am
include tests/interop/local.am
include tests/stress/local.am
include tests/fuzz/local.am
include bench/local.am
include contrib/local.am
include python/local.am
