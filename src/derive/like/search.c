/* Which layout a checkpoint has, under which prefix, and where each of MODEL's tensors lies. */
#include <string.h>

#include "derive/hf/loaded.h"
#include "derive/like/fit.h"
#include "derive/naming.h"
#include "derive/rows.h"
#include "util/checked.h"
#include "util/text.h"

#define WRAPPERS "_orig_mod _checkpoint_wrapped_module _fsdp_wrapped_module"
#define STATE                                                                                      \
    "opt_state exp_avg exp_avg_sq max_exp_avg_sq momentum_buffer lr_scheduler lr_schedulers "      \
    "scheduler rng_state rng_states dataloader train_state callbacks loops _extra_state"

enum {
    PREFIX_PARTS_MAX = 16,
    PART_MAX = 32,
    NUMBERS_MAX = 2,    /* a layer's and an expert's */
    PADDING_MAX = 8192, /* rows: a multiple of 128 on each of 64 ranks */
};

static const struct trainer_layout *const ruled_layouts[] = {&megatron_layout, &torchtitan_layout};

/* Whether the dotted part that starts here is one of the words. */
static bool part_is(const char *part, const char *words)
{
    char word[PART_MAX] = "";
    size_t length = strcspn(part, ".");

    return length < sizeof word && is_one_of(memcpy(word, part, length), words);
}

/* Past the part that starts here, and its dot. */
static const char *next_part(const char *part)
{
    part += strcspn(part, ".");
    return part + (*part == '.');
}

bool names_training_state(const char *name, size_t length)
{
    for (const char *part = name; part < name + length && *part; part = next_part(part)) {
        if (starts_with(part, "optim") || part_is(part, STATE))
            return true;
    }
    return false;
}

static const char *unwrapped(struct fit *fit, const char *name)
{
    buf_truncate(&fit->key, 0);
    for (const char *part = name; *part; part = next_part(part)) {
        if (!part_is(part, WRAPPERS))
            buf_add(&fit->key, part, (size_t)(next_part(part) - part));
    }
    return fit->key.length == strlen(name) ? name
                                           : arena_string(&fit->scratch, buf_text(&fit->key));
}

struct election {
    struct map votes; /* counts, by prefix */
    size_t most;
    const char *winner;
    size_t winner_length;
};

static bool vote(struct fit *fit, struct election *election, const char *prefix, size_t length)
{
    size_t *count = map_get(&election->votes, prefix, length);

    if (!count && names_training_state(prefix, length))
        return true;
    if (!count && (!(count = arena_alloc(&fit->scratch, sizeof *count)) ||
                   !map_put(&election->votes, prefix, length, count)))
        return false;
    if (++*count > election->most)
        *election = (struct election){election->votes, *count, prefix, length};
    return true;
}

/* The prefix under which most names are in "wanted", or else are the layout's mark. */
static int elect(struct fit *fit, const struct map *wanted, const struct trainer_layout *layout,
                 struct election *election)
{
    bool sound = true;

    for (size_t i = 0; i < fit->stored_count && sound; i++) {
        const char *name = fit->stored[i].name, *rest = name;

        if (layout && !ends_with(name, layout->mark))
            continue;
        for (size_t parts = 0; *rest && parts < PREFIX_PARTS_MAX; parts++, rest = next_part(rest)) {
            if (layout ? starts_with(rest, layout->layers) : map_find(wanted, rest) != NULL)
                sound &= vote(fit, election, name, (size_t)(rest - name));
        }
    }
    map_free(&election->votes);
    return sound ? 0 : fail_memory(fit->error);
}

static int elect_by_names(struct fit *fit, const tensor_list *model, struct election *election)
{
    struct loaded_name names[LOADED_NAMES_MAX];
    struct map wanted = {0};
    bool sound = true;

    for (size_t i = 0; i < model->count && sound; i++) {
        size_t count =
            loaded_names(&fit->scratch, fit->check.model_type.text, model->items[i].name, names);

        for (sound = count > 0; count-- > 0;)
            sound &= map_add(&wanted, names[count].name, fit);
    }
    int result = sound ? elect(fit, &wanted, NULL, election) : fail_memory(fit->error);
    map_free(&wanted);
    return result;
}

int fit_survey(struct fit *fit, const tensor_list *stored, const tensor_list *model)
{
    struct election best = {.winner = ""};

    fit->stored_count = stored->count;
    if (!(fit->stored = arena_array(&fit->scratch, stored->count + 1, sizeof *fit->stored)))
        return fail_memory(fit->error);
    for (size_t i = stored->count; i-- > 0;) {
        const struct tensor *tensor = &stored->items[i];
        struct stored *entry = &fit->stored[i];

        *entry = (struct stored){.tensor = tensor, .name = unwrapped(fit, tensor->name)};
        if (!entry->name || (strlen(tensor->name) == tensor->name_length &&
                             !map_add(&fit->by_name, entry->name, entry)))
            return fail_memory(fit->error);
    }
    if (elect_by_names(fit, model, &best) < 0)
        return -1;
    fit->layout = &transformers_layout;
    for (size_t i = 0; i < COUNT_OF(ruled_layouts) && best.most <= model->count / 2; i++) {
        struct election marked = {0};

        if (elect(fit, NULL, ruled_layouts[i], &marked) < 0)
            return -1;
        if (marked.most > 0) {
            fit->layout = ruled_layouts[i];
            best = marked;
            break;
        }
    }
    fit->prefix = arena_text(&fit->scratch, best.winner, best.winner_length);
    return fit->prefix && !fit->key.failed ? 0 : fail_memory(fit->error);
}

/* A stored tensor, and the way from it to one of MODEL's. */
struct route {
    struct stored *from;
    uint64_t indices[NUMBERS_MAX]; /* along its leading axes */
    size_t index_count;
    enum cut cut;
};

static void start_key(struct fit *fit)
{
    buf_truncate(&fit->key, 0);
    buf_puts(&fit->key, fit->prefix);
}

static int route_by_names(struct fit *fit, const char *name, struct route *route)
{
    struct loaded_name names[LOADED_NAMES_MAX];
    size_t count = loaded_names(&fit->scratch, fit->check.model_type.text, name, names);

    for (size_t i = 0; i < count && !route->from; i++) {
        start_key(fit);
        buf_puts(&fit->key, names[i].name);
        *route = (struct route){map_find(&fit->by_name, buf_text(&fit->key)),
                                {names[i].expert},
                                names[i].parts > 0,
                                names[i].parts < 2 ? CUT_NOTHING
                                : names[i].part    ? CUT_UP
                                                   : CUT_GATE};
    }
    return count > 0 ? 0 : fail_memory(fit->error);
}

/* One of MODEL's names, as the rules spell it. */
struct pattern {
    char module[128];
    const char *ending; /* "weight" or "bias" */
    uint64_t numbers[NUMBERS_MAX];
    size_t number_count;
};

static bool pattern_of(const char *name, struct pattern *pattern)
{
    size_t length = length_before(name, strlen(name), ".weight .bias");
    char *out = pattern->module;

    if (length == 0 || length >= sizeof pattern->module)
        return false;
    *pattern = (struct pattern){.ending = name + length + 1};
    for (const char *part = name; part < pattern->ending; part = next_part(part)) {
        size_t size = strcspn(part, ".");
        bool number = pattern->number_count < NUMBERS_MAX &&
                      parse_u64(part, size, &pattern->numbers[pattern->number_count]);

        pattern->number_count += number;
        out = mempcpy(out, number ? "#." : part, number ? 2 : size + 1);
    }
    out[-1] = '\0';
    return true;
}

/* stacked has a bit for each number that is an axis, and not in the name. */
static struct route route_by_rule(struct fit *fit, const struct rule *rule,
                                  const struct pattern *pattern, unsigned stacked)
{
    struct route route = {.cut = rule->cut};
    size_t number = 0;

    start_key(fit);
    for (const char *at = rule->stored; *at; at++) {
        if (*at == '*') {
            buf_puts(&fit->key, pattern->ending);
        } else if (*at != '#') {
            buf_putc(&fit->key, *at);
        } else if (stacked >> number & 1) {
            route.indices[route.index_count++] = pattern->numbers[number++];
            at++;
        } else {
            buf_put_u64(&fit->key, pattern->numbers[number++]);
        }
    }
    if (strchr(rule->stored, '*') || strcmp(pattern->ending, "weight") == 0)
        route.from = map_find(&fit->by_name, buf_text(&fit->key));
    return route;
}

static void route_by_rules(struct fit *fit, const char *name, struct route *route)
{
    struct pattern pattern;

    if (!pattern_of(name, &pattern))
        return;
    for (const struct rule *rule = fit->layout->rules; rule->model && !route->from; rule++) {
        if (!is_one_of(pattern.module, rule->model))
            continue;
        for (unsigned stacked = 0; stacked < 1U << pattern.number_count && !route->from; stacked++)
            *route = route_by_rule(fit, rule, &pattern, stacked);
    }
}

static bool cut_rows(struct fit *fit, enum cut cut, const struct tensor *wanted,
                     struct tensor *tensor)
{
    uint64_t groups = fact_count(&fit->check, FACT_KEY_HEADS);
    uint64_t queries = fact_count(&fit->check, FACT_HEADS) / max_u64(groups, 1);
    struct row_choice choice = {1, 2, cut == CUT_UP, 1};

    if (cut == CUT_NOTHING)
        return true;
    if (tensor->rank == 0 || wanted->rank == 0)
        return false;
    if (cut == CUT_PADDING) {
        choice = (struct row_choice){1, tensor->shape[0], 0, wanted->shape[0]};
        if (choice.parts > choice.count + PADDING_MAX)
            return false;
    } else if (cut == CUT_QUERIES) {
        choice = (struct row_choice){groups, queries + 2, 0, queries};
    } else if (cut == CUT_KEYS || cut == CUT_VALUES) {
        choice = (struct row_choice){groups, queries + 2, queries + (cut == CUT_VALUES), 1};
    } else if (tensor->rank > wanted->rank) {
        return rows_take(fit->arena, tensor, choice.first);
    }
    return rows_choose(fit->arena, tensor, choice);
}

static bool unpair(struct fit *fit, const struct tensor *wanted, struct tensor *tensor)
{
    bool queries = strstr(wanted->name, ".q_proj."), keys = strstr(wanted->name, ".k_proj.");

    return !(queries || keys) || !fit->layout->paired ||
           !is_one_of(fit->check.model_type.text, fit->layout->paired) ||
           rows_unpair(fit->arena, tensor,
                       fact_count(&fit->check, keys ? FACT_KEY_HEADS : FACT_HEADS));
}

int fit_find(struct fit *fit, const struct tensor *wanted, struct stored **from,
             struct tensor *found)
{
    struct route route = {0};
    bool fits = true;

    if (fit->layout->rules)
        route_by_rules(fit, wanted->name, &route);
    else if (route_by_names(fit, wanted->name, &route) < 0)
        return -1;
    *from = route.from;
    if (!route.from)
        return fit->key.failed ? fail_memory(fit->error) : 0;
    *found = *route.from->tensor;
    for (size_t i = 0; i < route.index_count && fits; i++) {
        if (found->rank > 0 && route.indices[i] >= found->shape[0]) {
            *from = NULL;
            return 0;
        }
        fits = rows_take(fit->arena, found, route.indices[i]);
    }
    fits = fits && cut_rows(fit, route.cut, wanted, found) && unpair(fit, wanted, found);
    if (!found->data)
        return fail_memory(fit->error);
    route.from->taken = true;
    route.from->used += tensor_elements(route.cut == CUT_PADDING ? route.from->tensor : found);
    found->data = fits ? found->data : NULL;
    return 0;
}
