/* weightfs-fetch: answers the calls of one weightfs, with a thread for each channel. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "source/remote/fetch/prefetch.h"
#include "util/checked.h"
#include "util/parallel.h"
#include "util/path.h"

/* Set by the first call, before there is a second thread. */
static struct origin *origin;
static uint64_t prefetch;

static void receive(const struct call *call, void *bytes, size_t length)
{
    if (length > 0 && recv(call->channel, bytes, length, MSG_WAITALL) != (ssize_t)length)
        _exit(EXIT_SUCCESS);
}

/* Free the text. NULL for a cancel that came after its call was over. */
static char *next_request(const struct call *call, struct request *request)
{
    receive(call, request, sizeof *request);
    if (request->verb == VERB_CANCEL)
        return NULL;
    char *text = request->text_length <= REQUEST_TEXT_MAX ? malloc(request->text_length + 1) : NULL;
    if (!text)
        _exit(EXIT_FAILURE);
    receive(call, text, request->text_length);
    text[request->text_length] = '\0';
    return text;
}

static int start(struct call *call, const struct request *request, const char *url,
                 struct error *error)
{
    size_t length = strlen(url);
    const char *folder = url + length + (length < request->text_length);

    if (request->version != PROTOCOL_VERSION || request->verb != VERB_START)
        return fail(error, "weightfs-fetch is from another version of weightfs; install both");
    struct cache *cache =
        *folder && request->offset > 0 ? cache_open(call, folder, request->offset) : NULL;
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return fail_code(error, EIO, "cannot start libcurl");
    prefetch = request->length;
    origin = origin_open(call, url, cache, error);
    if (!origin)
        return -1;
    call_send(call, &(struct greeting){cache_room(cache), origin->partly_listed},
              sizeof(struct greeting));
    call_send(call, origin->root.data, origin->root.length + 1);
    call_send(call, origin->file.data, origin->file.length);
    /* So as not to keep the caller's filesystem busy. */
    return chdir("/") == 0 ? 0 : fail_errno(error, "cannot change to /");
}

static int list(struct call *call, const char *path, struct error *error)
{
    struct buf data = {0};
    struct record record;

    lock_acquire(&origin->lock);
    const struct entry *folder = listing_find(&origin->listing, path);
    int result = folder && folder->is_folder ? 0 : fail_code(error, ENOENT, "is no folder");
    for (const struct entry *entry = result == 0 ? folder->members : NULL; entry && result == 0;
         entry = entry->next) {
        const char *name = path_name(entry->row.path);

        result = entry_record(entry, &origin->scope, &record, error);
        buf_add(&data, &record, sizeof record);
        buf_add(&data, name, strlen(name) + 1);
    }
    lock_release(&origin->lock);
    if (result == 0 && data.failed)
        result = fail_memory(error);
    if (result == 0)
        call_send(call, data.data, data.length);
    buf_free(&data);
    return result;
}

static int describe(struct call *call, const struct entry *entry, struct error *error)
{
    struct record record = {.type = FILE_ABSENT};

    lock_acquire(&origin->lock);
    int result = entry ? entry_record(entry, &origin->scope, &record, error) : 0;
    lock_release(&origin->lock);
    if (result == 0)
        call_send(call, &record, sizeof record);
    return result;
}

static int answer(struct call *call, const struct request *request, const char *path,
                  struct error *error)
{
    struct entry *entry;

    if (request->verb == VERB_LIST)
        return list(call, path, error);
    if (origin_find(origin, call, path, &entry, error) < 0)
        return -1;
    if (request->verb == VERB_STAT)
        return describe(call, entry, error);

    struct object *object = object_of(origin, entry, error);
    if (!object)
        return -1;
    if (request->verb == VERB_READ && object->swept && prefetch > 0)
        prefetch_follow(object, request->offset);
    if (request->verb == VERB_READ || request->verb == VERB_READ_ONCE)
        return object_read(object, call, request, prefetch, error);
    if (request->verb == VERB_GUARD) {
        object->guarded = true;
        object->swept = object->swept || request->length;
        return 0;
    }
    uint8_t yes = request->verb == VERB_FORGET
                      ? object_forget(object, request->offset, request->length)
                      : object_is_whole(object);
    call_send(call, &yes, sizeof yes);
    return 0;
}

static void serve_one(struct call *call)
{
    struct request request;
    struct error error;
    char *text = next_request(call, &request);

    if (!text)
        return;
    int result =
        origin ? answer(call, &request, text, &error) : start(call, &request, text, &error);
    call_finish(call, result < 0 ? &error : NULL);
    free(text);
}

static void *serve(void *call)
{
    for (;;)
        serve_one(call);
    return NULL;
}

/* A channel gets its thread when it is first used. Without one to be had, it is served here. */
static void watch(const int channels[REMOTE_CALLS_MAX])
{
    static struct call calls[REMOTE_CALLS_MAX];
    struct pollfd watched[REMOTE_CALLS_MAX + 1];
    struct pollfd *lifeline = &watched[REMOTE_CALLS_MAX];
    pthread_t thread;

    for (size_t i = 0; i < REMOTE_CALLS_MAX; i++) {
        calls[i].channel = channels[i];
        watched[i] = (struct pollfd){.fd = channels[i], .events = POLLIN};
    }
    *lifeline = (struct pollfd){.fd = STDIN_FILENO, .events = POLLIN};
    while (poll(watched, COUNT_OF(watched), -1) > 0 && !lifeline->revents) {
        for (size_t i = 0; i < REMOTE_CALLS_MAX; i++) {
            if (!watched[i].revents)
                continue;
            if (origin && thread_start(&thread, serve, &calls[i]))
                watched[i].fd = -1;
            else
                serve_one(&calls[i]);
        }
    }
}

int main(void)
{
    int channels[REMOTE_CALLS_MAX];

    closefrom(STDERR_FILENO + 1);
    if (receive_descriptors(STDIN_FILENO, &(char){0}, 1, channels, REMOTE_CALLS_MAX) !=
        REMOTE_CALLS_MAX) {
        fputs("weightfs-fetch is started by weightfs, and is of no use alone\n", stderr);
        return EXIT_FAILURE;
    }
    /* A mount outlives the terminal that it was started from. */
    setsid();
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    watch(channels);
    /* The threads are still running, and nothing needs to be put in order. */
    _exit(EXIT_SUCCESS);
}
