#include "source/remote/protocol.h"

#include <string.h>
#include <sys/socket.h>

#define CHANNEL_BYTES (REMOTE_CALLS_MAX * sizeof(int))

/* A message of one byte that carries descriptors. */
struct parcel {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(CHANNEL_BYTES)];
    char byte;
    struct iovec content;
    struct msghdr message;
};

bool send_all(int socket, const void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t put = send(socket, (const char *)bytes + done, length - done, MSG_NOSIGNAL);

        if (put < 0 && errno != EINTR)
            return false;
        done += put > 0 ? (size_t)put : 0;
    }
    return true;
}

static void parcel_init(struct parcel *parcel)
{
    *parcel = (struct parcel){
        .content = {&parcel->byte, 1},
        .message = {.msg_iov = &parcel->content,
                    .msg_iovlen = 1,
                    .msg_control = parcel->control,
                    .msg_controllen = sizeof parcel->control},
    };
}

bool send_channels(int socket, const int channels[REMOTE_CALLS_MAX])
{
    const struct cmsghdr header = {
        .cmsg_len = CMSG_LEN(CHANNEL_BYTES), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    struct parcel parcel;

    parcel_init(&parcel);
    memcpy(parcel.control, &header, sizeof header);
    memcpy(parcel.control + CMSG_LEN(0), channels, CHANNEL_BYTES);
    return sendmsg(socket, &parcel.message, MSG_NOSIGNAL) == 1;
}

bool receive_channels(int socket, int channels[REMOTE_CALLS_MAX])
{
    struct parcel parcel;

    parcel_init(&parcel);
    if (recvmsg(socket, &parcel.message, MSG_CMSG_CLOEXEC) != 1)
        return false;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&parcel.message);
    if (!header || header->cmsg_type != SCM_RIGHTS || header->cmsg_len != CMSG_LEN(CHANNEL_BYTES))
        return false;
    memcpy(channels, CMSG_DATA(header), CHANNEL_BYTES);
    return true;
}
