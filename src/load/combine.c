/* Hands the inputs of average/ or merged/ to the step that derives it. */
#include "load/parse.h"
#include "verify/check.h"

static int open_inputs(const struct reading *reading, struct body *body, struct member *members,
                       struct error *error)
{
    for (size_t i = 0; i < reading->subject.input_count; i++) {
        const struct input *input = &reading->subject.inputs[i];
        struct body *inner = input->reading ? body_open(input->reading, error) : NULL;

        if (input->reading && !inner)
            return -1;
        if (!input->reading && reading->subject.named_by)
            store_problem(reading->store, PROBLEM_NOTE, reading->subject.named_by->subject.path,
                          "the member %.400s %s", input->label,
                          input->present ? "is not one checkpoint that can be read"
                                         : "is missing; put it in SOURCE, or give map=OLD:NEW");
        body->inputs[body->input_count++] = inner;
        members[i] = (struct member){.label = input->label, .weight = input->weight};
        for (size_t kind = 0; inner && kind < EDITION_KINDS; kind++) {
            if (inner->editions[kind].checkpoint.format)
                members[i].checkpoint = &inner->editions[kind].checkpoint;
        }
    }
    return 0;
}

/* A configuration that names no scheme has had its say in the values too. */
static int rest_on_settings(const struct reading *reading, const struct body *body,
                            struct checkpoint *checkpoint, struct error *error)
{
    for (size_t i = 0;
         i < reading->subject.input_count && reading->context->options->store.trusted_only; i++) {
        const struct reading *input = reading->subject.inputs[i].reading;
        const struct checkpoint *own =
            input ? &body->inputs[i]->editions[EDITION_OWN].checkpoint : NULL;

        for (size_t j = 0; own && j < own->companion_count; j++) {
            if (is_configuration(own->companions[j].path) &&
                source_vouched_for(own->companions[j].source) &&
                !VEC_PUSH(&checkpoint->indexes, own->companions[j].source))
                return fail_memory(error);
        }
        if (input && sources_append(&checkpoint->indexes, &input->lost, error) < 0)
            return -1;
    }
    return 0;
}

static int average(const struct reading *reading, const struct derivation *derivation,
                   const struct member *members, struct checkpoint *mean, struct error *error)
{
    const struct reading *manifest = reading->subject.named_by;
    const struct average_record *record = manifest ? &manifest->findings.average : NULL;
    bool own_decay = record && !derivation->options->has_decay;
    struct averaging plan = {
        .members = members,
        .count = reading->subject.input_count,
        .has_decay = own_decay ? record->has_decay : derivation->options->has_decay,
        .decay = own_decay ? record->decay : derivation->options->decay,
        .record = record ? record->source : NULL,
        .metadata = record ? record->json : NULL,
    };

    return derive_average(derivation, &plan, mean, error);
}

int combine_inputs(struct reading *reading, struct body *body, struct error *error)
{
    size_t count = reading->subject.input_count;
    struct derivation derivation = {.arena = &body->arena,
                                    .store = reading->store,
                                    .options = &reading->context->options->derive};
    struct checkpoint *result = &body->editions[EDITION_OWN].checkpoint;
    struct member *members = arena_array(&body->arena, count, sizeof *members);

    body->inputs = arena_array(&body->arena, count, sizeof(void *));
    if (!members || !body->inputs)
        return fail_memory(error);
    if (reading->subject.refusal)
        return fail_code(error, reading->subject.refusal_code, "%s", reading->subject.refusal);
    if (open_inputs(reading, body, members, error) < 0 ||
        (reading->subject.kind == READ_AVERAGE
             ? average(reading, &derivation, members, result, error)
             : derive_merged(&derivation, members[0].checkpoint, members + 1, count - 1, result,
                             error)) < 0)
        return -1;
    return rest_on_settings(reading, body, result, error);
}
