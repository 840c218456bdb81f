#include "util/sockets.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

struct parcel {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(DESCRIPTORS_MAX * sizeof(int))];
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

static void parcel_init(struct parcel *parcel, const void *bytes, size_t length, size_t count)
{
    *parcel = (struct parcel){
        .content = {(void *)bytes, length},
        .message = {.msg_iov = &parcel->content,
                    .msg_iovlen = 1,
                    .msg_control = parcel->control,
                    .msg_controllen = count > 0 ? CMSG_LEN(count * sizeof(int)) : 0},
    };
}

bool send_descriptors(int socket, const void *bytes, size_t length, const int *fds, size_t count)
{
    const struct cmsghdr header = {.cmsg_len = CMSG_LEN(count * sizeof(int)),
                                   .cmsg_level = SOL_SOCKET,
                                   .cmsg_type = SCM_RIGHTS};
    struct parcel parcel;

    parcel_init(&parcel, bytes, length, count);
    memcpy(parcel.control, &header, sizeof header);
    memcpy(parcel.control + CMSG_LEN(0), fds, count * sizeof(int));
    return sendmsg(socket, &parcel.message, MSG_NOSIGNAL) == (ssize_t)length;
}

int receive_descriptors(int socket, void *bytes, size_t length, int *fds, size_t count)
{
    struct parcel parcel;

    parcel_init(&parcel, bytes, length, count);
    if (recvmsg(socket, &parcel.message, MSG_CMSG_CLOEXEC) != (ssize_t)length ||
        (parcel.message.msg_flags & MSG_CTRUNC))
        return -1;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&parcel.message);
    if (!header || header->cmsg_type != SCM_RIGHTS)
        return 0;
    size_t size = header->cmsg_len - CMSG_LEN(0);
    memcpy(fds, CMSG_DATA(header), size);
    return (int)(size / sizeof(int));
}
