AC_PREREQ([2.69])
AC_INIT([weightfs], [0.3.0])
AC_CONFIG_SRCDIR([src/util/error.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-pax -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AC_SYS_LARGEFILE
AM_PROG_AR
AC_PROG_RANLIB
AC_PROG_LN_S
AC_PROG_AWK
AC_REQUIRE_AUX_FILE([tap-driver.sh])
AC_C_BIGENDIAN([AC_MSG_ERROR([weightfs needs a little-endian processor])])

PKG_CHECK_MODULES([DEPS], [libcjson libcrypto >= 1.1.1 zlib libisal libseccomp libutf8proc])
# Only weightfs-fetch links these.
PKG_CHECK_MODULES([FETCH], [libcurl >= 7.75 expat libxxhash >= 0.8])
# Only mount needs it, and loads it then.
PKG_CHECK_MODULES([FUSE], [fuse3 >= 3.10], [have_fuse=yes], [have_fuse=no])
AM_CONDITIONAL([HAVE_FUSE], [test "$have_fuse" = yes])
AC_SEARCH_LIBS([dlopen], [dl])
PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka=no])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])
AC_SEARCH_LIBS([sqrt], [m])
# Few mounts need these, so they are loaded when one does.
PKG_CHECK_MODULES([PNG], [libpng16])
PKG_CHECK_MODULES([ZSTD], [libzstd])
AC_CHECK_HEADERS([snappy-c.h yaml.h], [],
  [AC_MSG_ERROR([weightfs needs the headers of Snappy and libyaml (libsnappy-dev, libyaml-dev)])])
AC_CHECK_HEADER([pcre2.h], [], [AC_MSG_ERROR([weightfs needs the header of PCRE2 (libpcre2-dev)])],
  [#define PCRE2_CODE_UNIT_WIDTH 8])
AC_CHECK_HEADER([linux/landlock.h], [], [AC_MSG_ERROR([weightfs needs the headers of Linux 5.13 or later])])

PKG_CHECK_EXISTS([fuse3 >= 3.12], [fuse_api=312], [fuse_api=35])
AC_DEFINE_UNQUOTED([FUSE_USE_VERSION], [$fuse_api], [The libfuse API level.])

# Decoders must round as the formats' own readers do, so no fused multiply-add.
PROJECT_CFLAGS="-std=c11 -pthread -ffp-contract=off -Wall -Wextra -Wconversion -Wshadow"
PROJECT_CFLAGS="$PROJECT_CFLAGS -Wformat=2 -Wvla -Wmissing-prototypes"
PROJECT_LDFLAGS="-pthread"

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [PROJECT_CFLAGS="$PROJECT_CFLAGS -Werror"])

AC_ARG_ENABLE([assertions],
  [AS_HELP_STRING([--enable-assertions], [check the rules of locking while running])])

AC_ARG_ENABLE([sanitizers],
  [AS_HELP_STRING([--enable-sanitizers=LIST], [build with -fsanitize=LIST])],
  [], [enable_sanitizers=no])
AS_IF([test "$enable_sanitizers" = yes], [enable_sanitizers=address,undefined])
AS_IF([test "$enable_sanitizers" = no],
  [WEIGHTFS_FLAG([PROJECT_CFLAGS], [-Wp,-U_FORTIFY_SOURCE,-D_FORTIFY_SOURCE=3])],
  [PROJECT_CFLAGS="$PROJECT_CFLAGS -fsanitize=$enable_sanitizers -fno-sanitize-recover=all"
   PROJECT_CFLAGS="$PROJECT_CFLAGS -fno-omit-frame-pointer"])
AC_SUBST([SANITIZERS], [$enable_sanitizers])
AS_IF([test "$enable_assertions" = yes || test "$enable_sanitizers" != no],
  [AC_DEFINE([ENABLE_ASSERTIONS], [1], [Whether to check the rules of locking.])])

WEIGHTFS_FLAG([PROJECT_CFLAGS], [-fPIE])
WEIGHTFS_FLAG([PROJECT_CFLAGS], [-fstack-protector-strong])
WEIGHTFS_FLAG([PROJECT_CFLAGS], [-fstack-clash-protection])
WEIGHTFS_FLAG([PROJECT_CFLAGS], [-fcf-protection])
AC_CHECK_DECL([__aarch64__], [WEIGHTFS_FLAG([PROJECT_CFLAGS], [-mbranch-protection=standard])])
WEIGHTFS_FLAG([PROJECT_LDFLAGS], [-fPIE -pie])
WEIGHTFS_FLAG([PROJECT_LDFLAGS], [-Wl,-z,relro,-z,now,-z,noexecstack])
AC_SUBST([PROJECT_CFLAGS])
AC_SUBST([PROJECT_LDFLAGS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
AS_IF([test "$have_fuse" = no],
  [AC_MSG_WARN([libfuse 3.10 or later (libfuse3-dev) was not found: all but mount will work])])
