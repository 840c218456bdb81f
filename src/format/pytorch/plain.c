/* A plain pickle of NumPy or JAX arrays. The walk is the one that finds PyTorch's tensors. */
#include "format/pytorch/pytorch.h"
#include "util/checked.h"

/* Libraries that keep weights in a pickle in a way of their own. */
static const struct {
    const char *package;
    const char *text;
} refusals[] = {
    {"torch._utils", "is a plain pickle of PyTorch tensors, which is not supported; load it, and "
                     "save it with torch.save"},
    {"joblib", "is a joblib file, which is not supported; load it, and save it with pickle.dump"},
    {"keras", "is a pickled Keras model, which is not supported; load it, and call its save()"},
};

static bool sniff(const struct parse *parse, const uint8_t *head, size_t length)
{
    (void)parse;
    return length > 2 && head[0] == 0x80 && head[1] >= 2 && head[1] <= 5;
}

static int pass_over(struct parse *parse)
{
    const struct format *promised = format_promised(parse->name);

    if (promised)
        return fail(parse->error, "is a plain pickle with no array of weights in it, not %s",
                    promised->promise);
    return parse_pass_over(parse, "is a plain pickle that does not look like weights");
}

/* Labels and images come in pickles too, as integers. */
static bool holds_weights(const struct parse *parse)
{
    for (size_t i = parse->first_tensor; i < parse->tensors->count; i++) {
        if (!parse->ambiguous || dtype_info(parse->tensors->items[i].type)->class == CLASS_FLOAT)
            return true;
    }
    return parse->incomplete;
}

static int read_pickle(struct torch *torch, struct cursor *cursor)
{
    struct parse *parse = torch->parse;
    struct error *error = parse->error;
    struct value *root = pickle_read(&torch->pickle, cursor);

    if (cursor->failed && error->code != EINVAL)
        return -1;
    for (size_t i = 0; i < COUNT_OF(refusals); i++) {
        if (pickle_imports(&torch->pickle, refusals[i].package))
            return fail(error, "%s", refusals[i].text);
    }
    if (cursor->failed && !pickle_imports(&torch->pickle, "numpy"))
        return parse_pass_over(parse, NULL); /* it may only start as a pickle does */
    /* A table, a scaler or an encoder lies beside many a model, and is not one. */
    if (parse->ambiguous && !value_dict(root) &&
        (pickle_imports(&torch->pickle, "pandas") || pickle_imports(&torch->pickle, "sklearn")))
        return pass_over(parse);
    parse->unfinished = cursor->overran;
    if (cursor->failed || torch_walk(torch, root) < 0)
        return -1;
    if (cursor->position < cursor->end) {
        parse->incomplete = true;
        parse_problem(parse, "goes on after its first pickle, and the rest is not shown; dump all "
                             "of it as one object");
    }
    torch_metadata(parse, root);
    return holds_weights(parse) ? 0 : pass_over(parse);
}

static int parse_pickle(struct parse *parse)
{
    if (strcmp(parse->name, "data.pkl") == 0 &&
        (parse_has_beside(parse, "version") || parse_has_beside(parse, ".data/version")))
        return fail(parse->error,
                    "is part of a PyTorch checkpoint that was unpacked; use the file that "
                    "it came from, or zip this folder again");
    struct torch torch = {.parse = parse, .pickle.standalone = true};
    struct cursor cursor = cursor_open(parse->source, parse->start, parse->end, parse->error);

    cursor.overrun = "is cut short: its pickle has no end; " DOWNLOAD_AGAIN;
    int result = read_pickle(&torch, &cursor);
    cursor_close(&cursor);
    torch_close(&torch);
    return result;
}

int plain_add_objects(struct parse *parse, struct cursor *cursor, const struct entry *array)
{
    struct torch torch = {.parse = parse};
    struct value name = {
        .kind = VALUE_TEXT, .count = (uint32_t)array->name_length, .text = array->name};
    struct value *root = pickle_read(&torch.pickle, cursor);

    /* A dict that was saved as an array is the one item of an array with no dimensions. */
    if (array->rank == 0 && value_is(root, VALUE_OBJECT))
        root = value_item(value_item(root->object->state, 4), 0);
    struct value named = {.kind = VALUE_DICT, .count = 2, .items = (struct value *[]){&name, root}};
    int result = cursor->failed ? -1 : torch_walk(&torch, &named);

    torch_close(&torch);
    return result;
}

const struct format format_pickle = {
    .name = "pickle",
    .rank = 124,
    .extensions = "pdparams",
    .promise = "a PaddlePaddle checkpoint",
    .nests = true,
    .sniff = sniff,
    .parse = parse_pickle,
};
