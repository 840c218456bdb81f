#include "format/ranks/folder.h"

#include <string.h>

#include "util/path.h"
#include "util/text.h"

bool name_fits(const char *name, const char *pattern, uint64_t *numbers)
{
    for (; *pattern; pattern++) {
        size_t length = *pattern == '#' ? strspn(name, "0123456789") : *name == *pattern;

        if (length == 0 || (*pattern == '#' && !parse_u64(name, length, numbers++)))
            return false;
        name += length;
    }
    return *name == '\0';
}

struct file_visitor {
    int (*visit)(void *, const char *, struct error *);
    void *context;
};

static int visit_file(void *context, const char *name, bool folder, struct error *error)
{
    const struct file_visitor *visitor = context;

    return folder ? 0 : visitor->visit(visitor->context, name, error);
}

int folder_visit(struct parse *parse, int (*visit)(void *, const char *, struct error *),
                 void *context, struct error *error)
{
    return parse->neighbours->list(parse->neighbours->context, "", visit_file,
                                   &(struct file_visitor){visit, context}, error);
}

int folder_count_pieces(uint64_t *pieces, uint64_t more, struct error *error)
{
    *pieces += more;
    if (*pieces > PIECES_MAX)
        return fail(error, "is part of a checkpoint with more than the limit of %s chunks",
                    grouped(PIECES_MAX).text);
    return 0;
}

static int set_lost(struct arena *arena, struct rank_file *file, const char *cause,
                    struct error *error)
{
    file->lost = arena_printf(arena, "%s: %s", source_path(file->source), cause);
    return file->lost ? 0 : fail_memory(error);
}

int rank_file_find(struct parse *parse, const char *name, struct rank_file *file,
                   struct error *error)
{
    *file = (struct rank_file){parse->sibling(parse->context, name), NULL};
    if (!file->source)
        return fail_memory(error);
    if (!source_present(file->source))
        return set_lost(parse->arena, file, "is missing", error);
    if (!parse->neighbours->find(parse->neighbours->context, name))
        return set_lost(parse->arena, file, "is excluded, or not in the trusted manifest", error);
    return 0;
}

struct parse rank_file_parse(const struct parse *outer, const struct rank_file *file,
                             tensor_list *tensors)
{
    struct parse parse = parse_of_member(outer, path_name(source_path(file->source)), 0, 0);

    parse.source = file->source;
    parse.end = source_found_size(file->source);
    parse.tensors = tensors;
    return parse;
}

int rank_file_lose(struct parse *parse, struct rank_file *file, struct error *error)
{
    if (error->code == ENOMEM)
        return -1;
    /* Whatever the cause, the step is not whole. */
    parse->problem(parse->context, file->source, PROBLEM_UNFINISHED, error->text);
    return set_lost(parse->arena, file, error->text, error);
}
