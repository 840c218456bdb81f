/* weightfs show: values as text. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "analysis/excerpt.h"
#include "cli/output.h"
#include "cli/selection.h"
#include "util/path.h"
#include "util/text.h"

enum {
    TERMINAL_ELEMENTS = 1000, /* more are abbreviated, as in NumPy */
    EDGE_ITEMS = 3,           /* to this many at each end of each axis */
};

struct showing {
    struct selection selection;
    struct subject subject;
    struct tensor exact; /* its tensor, if that is one of MLC's weights */
    struct excerpt excerpt;
    struct excerpt_reader *reader;
    bool json;
    bool aligned;
    bool abbreviated;
    struct output output;
    struct error error;
};

/* ---- Which tensor ---- */

/* By its own name, or else as ls shows it. */
static const struct tensor *find_in_set(const struct tensor_set *set, const char *name)
{
    for (size_t i = 0; i < set->list.count; i++) {
        if (set->list.items[i].name_length == strlen(name) &&
            strcmp(set->list.items[i].name, name) == 0)
            return &set->list.items[i];
    }
    return tensor_set_find(set, name, strlen(name));
}

static bool find_in(struct showing *showing, const struct checkpoint *checkpoint, const char *name)
{
    const struct tensor_set *set = valued_tensors(checkpoint);
    const struct tensor *tensor = find_in_set(set, name);

    if (tensor && set != &checkpoint->params &&
        checkpoint_value(checkpoint, tensor, &showing->exact))
        tensor = &showing->exact;
    showing->subject = (struct subject){showing->selection.tree, checkpoint,
                                        tensor ? tensor : find_in_set(&checkpoint->params, name)};
    return showing->subject.tensor != NULL;
}

/* NAME or CHECKPOINT/NAME. */
static bool find_tensor(struct showing *showing, const char *name)
{
    const struct checkpoint *checkpoint = selection_sole(&showing->selection);
    const char *own;

    if (checkpoint && find_in(showing, checkpoint, name))
        return true;
    for (size_t i = 0; !showing->selection.named && strchr(name, '/') &&
                       (own = selection_name_at(&showing->selection, i));
         i++) {
        const char *rest = path_within(name, own);

        if (rest && find_in(showing, selection_at(&showing->selection, i), rest))
            return true;
    }
    return false;
}

static int say_not_found(struct showing *showing, const char *name)
{
    const struct checkpoint *checkpoint = NULL;

    for (size_t i = 0; (checkpoint = selection_step(&showing->selection, i, checkpoint)); i++) {
        if (find_in(showing, checkpoint, name)) {
            say("%s: holds several checkpoints; name one, as in \"%s/%s\"",
                showing->selection.label, checkpoint->name, name);
            return EXIT_USAGE;
        }
    }
    say_no_match(&showing->selection, 1, "", name);
    return EXIT_USAGE;
}

/* Brackets are indices, unless they are a part of a tensor's name. */
static int choose(struct showing *showing, char *text)
{
    char *bracket = ends_with(text, "]") ? strrchr(text, '[') : NULL;
    const char *indices = "";
    struct buf shape = {0};

    if (!find_tensor(showing, text)) {
        if (bracket) {
            text[strlen(text) - 1] = '\0';
            *bracket = '\0';
            indices = bracket + 1;
        }
        if (!bracket || !find_tensor(showing, text))
            return say_not_found(showing, text);
    }
    const struct tensor *tensor = showing->subject.tensor;
    if (!has_values(tensor->type)) {
        say("%s: cannot be decoded: %s has no agreed bit order", text,
            dtype_info(tensor->type)->name);
        return EXIT_SOURCE;
    }
    if (excerpt_parse(&showing->excerpt, tensor, indices, &showing->error) == 0)
        return EXIT_DONE;
    tensor_put_shape(&shape, tensor);
    say("%s, of shape %s: %s", text, buf_text(&shape), showing->error.text);
    buf_free(&shape);
    return EXIT_USAGE;
}

/* ---- Values ---- */

/* The fewest digits that give the same float32 again, or the same double if "wide". */
static struct number_text shortest(double value, bool wide)
{
    struct number_text number = {"nan"};

    for (int digits = wide ? DBL_DIG : FLT_DIG; !isnan(value) && digits <= DBL_DECIMAL_DIG;
         digits++) {
        snprintf(number.text, sizeof number.text, "%.*g", digits, value);
        if (wide ? strtod(number.text, NULL) == value : strtof(number.text, NULL) == value)
            break;
    }
    return number;
}

/* JSON has no number for these. Python's float() and JavaScript's Number() read the strings. */
static void write_real(struct json_writer *json, const char *key, double value)
{
    if (isfinite(value))
        json_write_double(json, key, value);
    else
        json_write_string(json, key, isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity");
}

static void write_element(struct json_writer *json, const char *key, enum dtype type,
                          struct element element)
{
    if (type == DTYPE_BOOL) {
        json_write_bool(json, key, element.real != 0);
    } else if (is_integer(type)) {
        buf_printf(json_write_key(json, key), "%.0Lf", element.real);
    } else if (dtype_info(type)->class == CLASS_COMPLEX) {
        json_begin_array(json, key, JSON_INLINE);
        write_real(json, NULL, (double)element.real);
        write_real(json, NULL, element.imaginary);
        json_end(json);
    } else {
        write_real(json, key, (double)element.real);
    }
}

static void put_text_element(struct buf *out, enum dtype type, struct element element, bool aligned)
{
    bool wide = type == DTYPE_F64 || type == DTYPE_C128;

    if (is_integer(type))
        buf_printf(out, "%*.0Lf", aligned ? 6 : 0, element.real);
    else
        buf_printf(out, "%*s", aligned ? 13 : 0, shortest((double)element.real, wide).text);
    if (dtype_info(type)->class == CLASS_COMPLEX) {
        struct number_text imaginary = shortest(element.imaginary, wide);

        buf_printf(out, "%s%sj", imaginary.text[0] == '-' ? "" : "+", imaginary.text);
    }
}

static int put_element(struct showing *showing, const char *key, int64_t place, uint64_t following)
{
    enum dtype type = showing->subject.tensor->type;
    struct element element;

    if (excerpt_read(showing->reader, place, following, &element, &showing->error) < 0)
        return -1;
    if (showing->json)
        write_element(&showing->output.json, key, type, element);
    else
        put_text_element(&showing->output.text, type, element, showing->aligned);
    return 0;
}

/* As text, a row is a line, and an empty line stands between matrices. */
static const char *separator(const struct showing *showing, size_t axis)
{
    size_t inner = showing->excerpt.rank - 1 - axis;

    if (showing->json)
        return "";
    return inner == 0 ? " " : inner == 1 ? "\n" : "\n\n";
}

/* Appends the items along an axis, from the element at "place" on. */
static int put_axis(struct showing *showing, size_t axis, int64_t place)
{
    const struct excerpt *excerpt = &showing->excerpt;
    uint64_t count = excerpt->shape[axis];
    uint64_t gap = showing->abbreviated && count > 2 * (uint64_t)EDGE_ITEMS ? EDGE_ITEMS : count;
    struct buf *out = &showing->output.text;

    if (showing->json)
        json_begin_array(&showing->output.json, axis == 0 ? "values" : NULL,
                         axis + 1 < excerpt->rank ? JSON_LINES : JSON_INLINE);
    for (uint64_t i = 0; i < count && output_flush(&showing->output); i++) {
        buf_puts(out, i > 0 ? separator(showing, axis) : "");
        if (i == gap) {
            buf_printf(out, "...%s", separator(showing, axis));
            i = count - EDGE_ITEMS;
        }
        int64_t at = place + (int64_t)i * excerpt->strides[axis];
        if ((axis + 1 < excerpt->rank
                 ? put_axis(showing, axis + 1, at)
                 : put_element(showing, NULL, at, (i < gap ? gap : count) - 1 - i)) < 0)
            return -1;
    }
    if (showing->json)
        json_end(&showing->output.json);
    return 0;
}

static void put_heading(struct showing *showing)
{
    const struct tensor *tensor = showing->subject.tensor;
    const struct tensor result = {.rank = (uint8_t)showing->excerpt.rank,
                                  .shape = showing->excerpt.shape};
    struct buf *out = &showing->output.text;

    if (showing->json) {
        struct json_writer *json = output_begin_json(&showing->output, JSON_INLINE);

        json_write_text(json, "name", tensor->name, tensor->name_length);
        json_write_string(json, "dtype", dtype_info(tensor->type)->name);
        tensor_put_shape(json_write_key(json, "shape"), &result);
    } else if (showing->aligned) {
        put_subject(out, &showing->subject, false);
        buf_printf(out, "  %s  ", dtype_info(tensor->type)->name);
        tensor_put_shape(out, &result);
        buf_puts(out, showing->abbreviated ? "  (abbreviated; a pipe gets every value)\n" : "\n");
    }
}

static int show(struct showing *showing)
{
    const struct excerpt *excerpt = &showing->excerpt;
    struct progress *progress =
        progress_start("checking", measure_store, tree_store(showing->selection.tree));

    showing->reader = excerpt_open(&showing->subject, excerpt, &showing->error);
    progress_stop(progress);
    if (!showing->reader)
        return read_failure(&showing->error);
    showing->aligned = !showing->json && isatty(STDOUT_FILENO);
    showing->abbreviated = showing->aligned && excerpt_elements(excerpt) > TERMINAL_ELEMENTS;
    put_heading(showing);
    if (!showing->json && excerpt_elements(excerpt) == 0)
        return EXIT_DONE;
    if ((excerpt->rank > 0 ? put_axis(showing, 0, excerpt->start)
                           : put_element(showing, "values", excerpt->start, 0)) < 0)
        return read_failure(&showing->error);
    buf_puts(&showing->output.text, showing->json ? "" : "\n");
    return EXIT_DONE;
}

int cmd_show(struct invocation *invocation)
{
    struct showing showing = {.json = invocation->json};

    invocation->tree.lazy = true;
    int status = open_selections(invocation, &showing.selection, 1);
    if (status == EXIT_DONE && invocation->tree.derive.average_count > 0 &&
        !showing.selection.named && !strchr(invocation->operands[1], '/'))
        status = selection_choose(&showing.selection, AVERAGE);
    if (status == EXIT_DONE)
        status = choose(&showing, invocation->operands[1]);
    if (status == EXIT_DONE)
        status = output_finish(&showing.output, show(&showing));
    excerpt_close(showing.reader);
    return selection_close(&showing.selection, status);
}
