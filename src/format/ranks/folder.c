#include "format/ranks/folder.h"

#include <inttypes.h>

#include "util/checked.h"
#include "util/path.h"
#include "util/text.h"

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
                 void *context)
{
    return parse->neighbours->list(parse->neighbours->context, "", visit_file,
                                   &(struct file_visitor){visit, context}, parse->error);
}

int folder_settle_ranks(struct parse *parse, struct rank_count *count)
{
    const struct store_options *options = source_options(parse->source);

    if (max_u64(count->ranks, options->ranks) > RANKS_MAX)
        return fail(parse->error, "is one of more than the limit of %s ranks",
                    grouped(RANKS_MAX).text);
    if (options->ranks && options->ranks < count->ranks)
        return fail(parse->error, "is one of the files of %s ranks, but ranks=%" PRIu64,
                    grouped(count->ranks).text, (uint64_t)options->ranks);
    count->given = options->ranks > 0;
    if (count->given)
        count->ranks = options->ranks;
    if (count->given || !count->unlisted || options->shapes_checked)
        return 0;
    count->doubt = arena_printf(parse->arena,
                                "nothing records how many ranks saved the checkpoint, "
                                "so a lost last one would not show; if there were %" PRIu64
                                ", give ranks=%" PRIu64,
                                count->ranks, count->ranks);
    if (!count->doubt)
        return fail_memory(parse->error);
    parse_report(parse, PROBLEM_UNCOUNTED, "%s", count->doubt);
    parse->incomplete = true;
    return 0;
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

int rank_file_find(struct parse *parse, const char *name, struct rank_file *file)
{
    *file = (struct rank_file){parse->sibling(parse->context, name), NULL};
    if (!file->source)
        return fail_memory(parse->error);
    if (!source_present(file->source))
        return set_lost(parse->arena, file, "is missing", parse->error);
    if (!parse->neighbours->find(parse->neighbours->context, name))
        return set_lost(parse->arena, file, "is excluded, or not in the trusted manifest",
                        parse->error);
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

int rank_file_lose(struct parse *parse, struct rank_file *file)
{
    if (parse->error->code == ENOMEM)
        return -1;
    /* Whatever the cause, the step is not whole. */
    parse->problem(parse->context, file->source, PROBLEM_UNFINISHED, parse->error->text);
    return set_lost(parse->arena, file, parse->error->text, parse->error);
}
