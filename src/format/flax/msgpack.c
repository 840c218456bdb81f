#include "format/flax/msgpack.h"

#include "format/format.h"
#include "util/checked.h"
#include "util/text.h"

/* How the first bytes from "first" to "last" go on. */
struct form {
    uint8_t first;
    uint8_t last;
    uint8_t width;
    enum msgpack_kind kind;
    enum {
        IN_BYTE,      /* the number is the byte, counted from first */
        IN_FOLLOWING, /* it follows, in "width" bytes, doubled for each step from first */
        IS_WIDTH,     /* it is that width itself */
    } number;
};

static const struct form forms[] = {
    {0x00, 0x7f, 0, MSGPACK_UNSIGNED, IN_BYTE},    {0x80, 0x8f, 0, MSGPACK_MAP, IN_BYTE},
    {0x90, 0x9f, 0, MSGPACK_ARRAY, IN_BYTE},       {0xa0, 0xbf, 0, MSGPACK_STRING, IN_BYTE},
    {0xc0, 0xc0, 0, MSGPACK_OTHER, IN_BYTE},       {0xc2, 0xc3, 0, MSGPACK_OTHER, IN_BYTE},
    {0xc4, 0xc6, 1, MSGPACK_BINARY, IN_FOLLOWING}, {0xc7, 0xc9, 1, MSGPACK_EXTENSION, IN_FOLLOWING},
    {0xca, 0xcb, 4, MSGPACK_OTHER, IN_FOLLOWING},  {0xcc, 0xcf, 1, MSGPACK_UNSIGNED, IN_FOLLOWING},
    {0xd0, 0xd3, 1, MSGPACK_OTHER, IN_FOLLOWING},  {0xd4, 0xd8, 1, MSGPACK_EXTENSION, IS_WIDTH},
    {0xd9, 0xdb, 1, MSGPACK_STRING, IN_FOLLOWING}, {0xdc, 0xdd, 2, MSGPACK_ARRAY, IN_FOLLOWING},
    {0xde, 0xdf, 2, MSGPACK_MAP, IN_FOLLOWING},    {0xe0, 0xff, 0, MSGPACK_OTHER, IN_BYTE},
};

static const struct form *form_of(uint8_t first)
{
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (first >= forms[i].first && first <= forms[i].last)
            return &forms[i];
    }
    return NULL;
}

enum msgpack_kind msgpack_kind_of(uint8_t first)
{
    const struct form *form = form_of(first);

    return form ? form->kind : MSGPACK_OTHER;
}

struct msgpack_head msgpack_next(struct cursor *cursor)
{
    uint8_t first = (uint8_t)cursor_number(cursor, 1);
    const struct form *form = form_of(first);
    struct msgpack_head head = {MSGPACK_OTHER, 0, 0};

    if (!form)
        cursor_refuse(cursor, "is not valid MessagePack from byte %s on; " DOWNLOAD_AGAIN,
                      grouped(cursor->position - 1).text);
    if (!form || cursor->failed)
        return head;
    head.kind = form->kind;
    head.number = (uint64_t)(first - form->first);
    if (form->number != IN_BYTE)
        head.number = (uint64_t)form->width << head.number;
    if (form->number == IN_FOLLOWING)
        head.number = cursor_number(cursor, (size_t)head.number);
    if (head.kind == MSGPACK_EXTENSION)
        head.extension = (uint8_t)cursor_number(cursor, 1);
    return head;
}
