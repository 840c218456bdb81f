/* Picks the parser for a file. */
#include "format/format.h"

#include "format/entry.h"
#include "format/unsupported.h"
#include "util/checked.h"

int format_parse_as(const struct format *format, struct parse *parse)
{
    parse->format = format;
    parse->first_tensor = parse->tensors->count;
    if (format->parse(parse) == 0 && parse_finish(parse) == 0)
        return 0;
    parse->tensors->count = parse->first_tensor;
    buf_free(&parse->metadata);
    return -1;
}

/* Returns 1 if the format settles what the file is, 0 with the parse as it was, or -1. */
static int offer(const struct format *format, struct parse *parse)
{
    const struct parse untouched = *parse;

    if (parse->start > 0 && !format->nests)
        return fail(parse->error, "is %s within another file, which is not supported; unpack it",
                    format->name);
    if (format_parse_as(format, parse) < 0)
        return -1;
    if (parse->format || parse->remark)
        return 1;
    buf_free(&parse->metadata);
    *parse = untouched;
    return 0;
}

int format_parse_binary(struct parse *parse)
{
    uint64_t size = parse->end - parse->start;
    uint8_t head[HEAD_BYTES];
    size_t length = (size_t)min_u64(size, sizeof head);

    if (!format_promised(parse->name) && unsupported_name(parse->name))
        return unsupported_by_name(parse);
    /* These bytes only pick the parser, and a file that is not ours must stay free to change. */
    if (source_read_unverified(parse->source, parse->start, length, head, parse->error) < 0)
        return -1;
    for (size_t i = 0; formats[i]; i++) {
        bool likely = formats[i]->sniff && formats[i]->sniff(parse, head, length);
        int settled = likely ? offer(formats[i], parse) : 0;

        if (settled != 0)
            return settled < 0 ? -1 : 0;
    }
    if (unsupported_by_content(parse, head, length) < 0)
        return -1;
    for (size_t i = 0; formats[i]; i++) {
        const char *remark = formats[i]->remark ? formats[i]->remark(parse->name) : NULL;

        if (remark)
            parse->remark = remark;
    }
    return 0;
}

bool parse_has_beside(const struct parse *parse, const char *name)
{
    return parse->neighbours->find(parse->neighbours->context, name) != NULL;
}

int format_parse_json(struct parse *parse)
{
    for (size_t i = 0; formats[i]; i++) {
        if (formats[i]->matches && formats[i]->matches(parse))
            return format_parse_as(formats[i], parse);
    }
    return 0;
}

struct parse parse_of_member(const struct parse *outer, const char *name, uint64_t start,
                             uint64_t size)
{
    start = min_u64(start, outer->end);
    return (struct parse){
        .arena = outer->arena,
        .error = outer->error,
        .source = outer->source,
        .start = start,
        .end = start + min_u64(size, outer->end - start),
        .name = name,
        .ambiguous = format_role(name) == ROLE_AMBIGUOUS && !format_promised(name),
        .tensors = outer->tensors,
        .neighbours = outer->neighbours,
        .context = outer->context,
        .sibling = outer->sibling,
        .problem = outer->problem,
    };
}

int parse_pass_over(struct parse *parse, const char *remark)
{
    parse->tensors->count = parse->first_tensor;
    parse->format = NULL;
    parse->remark = remark;
    return 0;
}

bool head_has_at(const uint8_t *head, size_t length, size_t offset, const char *magic)
{
    return range_fits(offset, strlen(magic), length) &&
           memcmp(head + offset, magic, strlen(magic)) == 0;
}

bool head_mentions(const uint8_t *head, size_t length, const char *text)
{
    return memmem(head, length, text, strlen(text)) != NULL;
}
