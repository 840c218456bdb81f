#include "source/remote/remote.h"

#include <stdlib.h>
#include <string.h>

#include "source/remote/helper.h"
#include "source/remote/scratch.h"
#include "util/checked.h"

struct remote {
    struct backend base;
    struct helper *helper;
    struct greeting greeting;
    struct buf names; /* the data of VERB_START */
    struct scratch *scratch;
    struct segments segments;
    _Atomic uint64_t opens;
};

/* The helper knows one version of each path, so the path is all that an open file needs. */
struct remote_file {
    struct backend_file base;
    uint64_t number;
    char path[];
};

static struct helper *helper_of(struct backend *self)
{
    return ((struct remote *)self)->helper;
}

static struct scratch *scratch_of(struct backend *self)
{
    return ((struct remote *)self)->scratch;
}

static const char *path_of(const struct backend_file *file)
{
    return ((const struct remote_file *)file)->path;
}

static uint32_t text_length(size_t length)
{
    return (uint32_t)min_u64(length, UINT32_MAX);
}

static int ask(struct backend *self, struct request request, const char *path, struct reply reply,
               struct error *error)
{
    request.text_length = text_length(strlen(path));
    return helper_call(helper_of(self), request, path, reply, error);
}

static int list_folder(struct backend *self, const char *folder, backend_visit visit, void *context,
                       struct error *error)
{
    struct buf data = {0};
    struct record record;
    int result =
        ask(self, (struct request){.verb = VERB_LIST}, folder, (struct reply){.buf = &data}, error);

    for (size_t at = 0; result == 0 && at + sizeof record < data.length;) {
        const char *name = data.data + at + sizeof record;

        memcpy(&record, data.data + at, sizeof record);
        record.digest[sizeof record.digest - 1] = '\0';
        struct file_info info = {.type = (enum file_type)record.type,
                                 .identity = record.identity,
                                 .digest = record.digest[0] ? record.digest : NULL};
        result = visit(context, name, &info, error);
        at += sizeof record + strlen(name) + 1;
    }
    buf_free(&data);
    return result;
}

static int stat_path(struct backend *self, const char *path, struct file_info *info,
                     struct error *error)
{
    struct record record = {0};

    if (ask(self, (struct request){.verb = VERB_STAT}, path,
            (struct reply){.bytes = &record, .size = sizeof record}, error) < 0)
        return -1;
    *info = (struct file_info){.type = (enum file_type)record.type, .identity = record.identity};
    return 0;
}

static struct backend_file *open_file(struct backend *self, const char *path, struct error *error)
{
    struct file_info info;

    if (stat_path(self, path, &info, error) < 0)
        return NULL;
    if (info.type != FILE_REGULAR) {
        bool absent = info.type == FILE_ABSENT;

        error_set(error, absent ? ENOENT : EINVAL, absent ? "is missing" : "is a folder");
        return NULL;
    }
    size_t size = strlen(path) + 1;
    struct remote_file *file = malloc(sizeof *file + size);
    if (!file) {
        (void)fail_memory(error);
        return NULL;
    }
    file->base = (struct backend_file){.fd = -1, .identity = info.identity};
    file->number = ++((struct remote *)self)->opens;
    memcpy(file->path, path, size);
    return &file->base;
}

static int ask_for_range(struct backend *self, struct request request, struct backend_file *file,
                         void *out, struct error *error)
{
    struct segments *segments = &((struct remote *)self)->segments;
    struct segment segment = {.file = ((struct remote_file *)file)->number, .fd = -1};
    size_t length = (size_t)request.length;
    uint64_t round = segments->round;

    if (length >= BY_FILE_BYTES_MIN &&
        segments_read(segments, segment.file, request.offset, length, out)) {
        helper_count_cached(helper_of(self), length);
        return 0;
    }
    int result = ask(self, request, path_of(file),
                     (struct reply){.bytes = out, .size = length, .segment = &segment}, error);
    if (segment.fd >= 0)
        segments_keep(segments, segment, round);
    return result;
}

static int read_file(struct backend *self, struct backend_file *file, uint64_t offset,
                     size_t length, void *out, struct error *error)
{
    struct kept *kept = scratch_find(scratch_of(self), path_of(file));
    struct request request = {
        .verb = kept ? VERB_READ_ONCE : VERB_READ, .offset = offset, .length = length};

    if (kept && scratch_read(kept, offset, length, out))
        return 0;
    if (ask_for_range(self, request, file, out, error) < 0)
        return -1;
    if (kept)
        scratch_write(kept, offset, length, out);
    return 0;
}

static void close_file(struct backend *self, struct backend_file *file)
{
    (void)self;
    free(file);
}

static void free_remote(struct backend *self)
{
    struct remote *remote = (struct remote *)self;

    if (remote->helper)
        helper_free(remote->helper);
    segments_drop(&remote->segments);
    scratch_free(remote->scratch);
    buf_free(&remote->names);
    free(remote);
}

static const struct backend_ops OPS = {
    .list = list_folder,
    .stat = stat_path,
    .open = open_file,
    .read = read_file,
    .close = close_file,
    .free = free_remote,
};

/* The URL goes over a socket, since anyone can read a command line. */
static int start(struct remote *remote, const char *url, const struct remote_options *options,
                 struct error *error)
{
    struct buf text = {0};

    buf_add(&text, url, strlen(url) + 1);
    buf_puts(&text, options->cache ? options->cache : "");
    struct request request = {.verb = VERB_START,
                              .text_length = text_length(text.length),
                              .offset = options->cache_size,
                              .length = options->prefetch};
    int result = text.failed ? fail_memory(error)
                             : helper_call(remote->helper, request, text.data,
                                           (struct reply){.buf = &remote->names}, error);
    buf_free(&text);
    if (result == 0 && remote->names.length <= sizeof remote->greeting)
        return fail_code(error, EIO, "weightfs-fetch makes no sense");
    return result;
}

struct backend *remote_open(const char *url, const struct remote_options *options,
                            const char **file, struct error *error)
{
    struct remote *remote = calloc(1, sizeof *remote);

    if (!remote) {
        (void)fail_memory(error);
        return NULL;
    }
    lock_init(&remote->segments.lock, LOCK_LEAF);
    remote->helper = helper_start(options, error);
    if (!remote->helper || start(remote, url, options, error) < 0) {
        free_remote(&remote->base);
        return NULL;
    }
    const char *root = remote->names.data + sizeof remote->greeting,
               *name = root + strlen(root) + 1;
    const char *end = remote->names.data + remote->names.length;

    memcpy(&remote->greeting, remote->names.data, sizeof remote->greeting);
    if (options->scratch)
        remote->scratch = scratch_new(options->scratch, remote->greeting.room);
    remote->base =
        (struct backend){.ops = &OPS, .root = root, .unlisted = remote->greeting.partly_listed};
    *file = name < end ? name : NULL;
    return &remote->base;
}

struct remote_progress remote_progress(struct backend *self)
{
    return helper_progress(helper_of(self));
}

uint64_t remote_room(struct backend *self)
{
    return ((struct remote *)self)->greeting.room;
}

void remote_guard(struct backend *self, const char *path)
{
    struct error ignored;

    ask(self, (struct request){.verb = VERB_GUARD}, path, (struct reply){0}, &ignored);
}

void remote_expect_two_reads(struct backend *self, const char *path, uint64_t size)
{
    struct error ignored;

    scratch_keep(scratch_of(self), path, size);
    ask(self, (struct request){.verb = VERB_GUARD, .length = 1}, path, (struct reply){0}, &ignored);
}

static bool ask_whether(struct backend *self, struct request request, struct backend_file *file)
{
    uint8_t yes = 0;
    struct error ignored;

    return ask(self, request, path_of(file), (struct reply){.bytes = &yes, .size = 1}, &ignored) ==
               0 &&
           yes;
}

bool remote_is_whole(struct backend *self, struct backend_file *file)
{
    return ask_whether(self, (struct request){.verb = VERB_IS_WHOLE}, file);
}

bool remote_forget(struct backend *self, struct backend_file *file, uint64_t offset,
                   uint64_t length)
{
    struct kept *kept = scratch_find(scratch_of(self), path_of(file));

    if (kept)
        scratch_forget(kept, offset, length);
    bool worth = ask_whether(
        self, (struct request){.verb = VERB_FORGET, .offset = offset, .length = length}, file);
    segments_drop(&((struct remote *)self)->segments);
    return worth;
}

void remote_cancel(struct backend *self)
{
    helper_cancel(helper_of(self));
}
