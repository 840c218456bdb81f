dnl WEIGHTFS_FLAG(OUTPUT_VARIABLE, FLAG): append FLAG if a program compiles and links with it.
AC_DEFUN([WEIGHTFS_FLAG], [
  AC_MSG_CHECKING([whether $CC accepts $2])
  weightfs_saved_cflags=$CFLAGS
  CFLAGS="$CFLAGS -Werror $2"
  AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <string.h>]], [])],
    [AC_MSG_RESULT([yes]); $1="[$]$1 $2"],
    [AC_MSG_RESULT([no])])
  CFLAGS=$weightfs_saved_cflags
])
