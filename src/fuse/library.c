/* Defines each function of libfuse that weightfs calls, as a jump to the loaded one. */
#include "fuse/library.h"

#include <dlfcn.h>
#include <fuse_lowlevel.h>

#include "fuse/serve.h"

/* clang-format off */
/* X(result, name, parameters, arguments). The compiler holds each to libfuse's own prototype. */
#if FUSE_MINOR_VERSION >= 17
#define SONAME "libfuse3.so.4"
#define VERSIONED_FUNCTIONS(X) \
    X(void, fuse_unset_feature_flag, (struct fuse_conn_info *a, uint64_t b), (a, b)) \
    X(struct fuse_session *, fuse_session_new_versioned, (struct fuse_args *a, \
      const struct fuse_lowlevel_ops *b, size_t c, struct libfuse_version *d, void *e), \
      (a, b, c, d, e))
#else
#define SONAME "libfuse3.so.3"
#define VERSIONED_FUNCTIONS(X) \
    X(struct fuse_session *, fuse_session_new, \
      (struct fuse_args *a, const struct fuse_lowlevel_ops *b, size_t c, void *d), (a, b, c, d))
#endif

#define FUNCTIONS(X) \
    VERSIONED_FUNCTIONS(X) \
    X(size_t, fuse_add_direntry, (fuse_req_t a, char *b, size_t c, const char *d, \
      const struct stat *e, off_t f), (a, b, c, d, e, f)) \
    X(size_t, fuse_add_direntry_plus, (fuse_req_t a, char *b, size_t c, const char *d, \
      const struct fuse_entry_param *e, off_t f), (a, b, c, d, e, f)) \
    X(int, fuse_opt_add_arg, (struct fuse_args *a, const char *b), (a, b)) \
    X(void, fuse_opt_free_args, (struct fuse_args *a), (a)) \
    X(const char *, fuse_pkgversion, (void), ()) \
    X(int, fuse_reply_attr, (fuse_req_t a, const struct stat *b, double c), (a, b, c)) \
    X(int, fuse_reply_buf, (fuse_req_t a, const char *b, size_t c), (a, b, c)) \
    X(int, fuse_reply_entry, (fuse_req_t a, const struct fuse_entry_param *b), (a, b)) \
    X(int, fuse_reply_err, (fuse_req_t a, int b), (a, b)) \
    X(void, fuse_reply_none, (fuse_req_t a), (a)) \
    X(int, fuse_reply_open, (fuse_req_t a, const struct fuse_file_info *b), (a, b)) \
    X(int, fuse_reply_readlink, (fuse_req_t a, const char *b), (a, b)) \
    X(int, fuse_reply_statfs, (fuse_req_t a, const struct statvfs *b), (a, b)) \
    X(int, fuse_reply_xattr, (fuse_req_t a, size_t b), (a, b)) \
    X(const struct fuse_ctx *, fuse_req_ctx, (fuse_req_t a), (a)) \
    X(int, fuse_req_getgroups, (fuse_req_t a, int b, gid_t c[]), (a, b, c)) \
    X(void *, fuse_req_userdata, (fuse_req_t a), (a)) \
    X(void, fuse_session_destroy, (struct fuse_session *a), (a)) \
    X(int, fuse_session_exited, (struct fuse_session *a), (a)) \
    X(int, fuse_session_fd, (struct fuse_session *a), (a)) \
    X(int, fuse_session_mount, (struct fuse_session *a, const char *b), (a, b)) \
    X(void, fuse_session_process_buf, (struct fuse_session *a, const struct fuse_buf *b), (a, b)) \
    X(int, fuse_session_receive_buf, (struct fuse_session *a, struct fuse_buf *b), (a, b))

/* NOLINTBEGIN(bugprone-macro-parentheses): these are types and lists */
#define DEFINE(result, name, parameters, arguments) \
    static __typeof__(name) *loaded_##name; \
    result name parameters { return loaded_##name arguments; }
#define FIND(result, name, parameters, arguments) && (loaded_##name = dlsym(library, #name))
/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

FUNCTIONS(DEFINE)

int libfuse_load(struct error *error)
{
    void *library = dlopen(SONAME, RTLD_NOW);

    if (library FUNCTIONS(FIND))
        return 0;
    return fail_code(error, ENOSYS, "mounting needs libfuse (package fuse3): %s", dlerror());
}

const char *fuse_library_version(void)
{
    struct error unused;

    return libfuse_load(&unused) == 0 ? fuse_pkgversion() : "not installed";
}
