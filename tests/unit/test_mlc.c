/* Pairing and refusals. views.bats compares the values of each scheme with NumPy's. */
#include "rig.h"

#include "derive/mlc.h"
#include "verify/store.h"

/* The rig stands in for the store, and pairing calls none of these. */
const char *source_path(const struct source *source)
{
    (void)source;
    abort();
}
const struct store_options *store_options(const struct store *store)
{
    (void)store;
    abort();
}
void store_problem(struct store *store, enum problem_kind kind, const char *path,
                   const char *format, ...)
{
    (void)store, (void)kind, (void)path, (void)format;
    abort();
}
int source_read_header(struct source *source, uint64_t offset, size_t length, void *out,
                       struct error *error)
{
    (void)source, (void)offset, (void)length, (void)out, (void)error;
    abort();
}
int source_read_text(struct source *source, uint64_t limit, struct buf *text, struct error *error)
{
    (void)source, (void)limit, (void)text, (void)error;
    abort();
}

static struct tensor matrix(const char *name, enum dtype type, uint64_t rows, uint64_t columns)
{
    size_t size = (size_t)(rows * columns * dtype_info(type)->block_bytes);

    return (struct tensor){
        .name = name,
        .name_length = (uint32_t)strlen(name),
        .type = (uint8_t)type,
        .rank = 2,
        .shape = present(arena_copy(&rig.arena, (uint64_t[]){rows, columns}, 16)),
        .data = stored(random_bytes(size), size),
    };
}

static void note_refusal(void *context, const char *reason)
{
    buf_printf(context, "(%s) ", reason);
}

/* The refusals, and then the name and shape of each tensor that results. */
static const char *merged(const char *name, struct tensor *tensors, size_t count)
{
    const struct mlc_scheme *scheme = present(mlc_scheme_named(name, &rig.error));
    const tensor_list in = {tensors, count, count};
    tensor_list out = {0};
    struct buf text = {0};

    assert_int_equal(mlc_merge(&rig.arena, scheme, &in, &out, note_refusal, &text, &rig.error), 0);
    for (size_t i = 0; i < out.count; i++) {
        buf_printf(&text, "%s%s", i ? " " : "", out.items[i].name);
        tensor_put_shape(&text, &out.items[i]);
    }
    const char *result = present(arena_string(&rig.arena, buf_text(&text)));
    buf_free(&text);
    free(out.items);
    return result;
}

UNIT_TEST(numbered_pairs_are_found_in_any_order)
{
    struct tensor tensors[] = {
        matrix("param_10", DTYPE_F32, 2, 5), matrix("param_0", DTYPE_U32, 7, 8),
        matrix("param_2", DTYPE_F16, 1, 3),  matrix("param_9", DTYPE_U32, 8, 5),
        matrix("param_1", DTYPE_F16, 7, 2),
    };

    assert_string_equal(merged("q4f16_0", tensors, 5), "param_0[7,64] param_2[1,3] param_9[5,64]");
}

UNIT_TEST(scales_that_are_words_too_pair_by_number)
{
    struct tensor tensors[] = {
        matrix("param_1", DTYPE_U32, 4, 4),
        matrix("param_3", DTYPE_U32, 1, 1),
        matrix("param_2", DTYPE_U32, 1, 4),
        matrix("param_0", DTYPE_U32, 4, 16),
    };

    assert_string_equal(merged("q4f32_0", tensors, 4), "param_2[1,32] param_0[4,128]");
}

UNIT_TEST(named_pairs_become_weights)
{
    struct tensor tensors[] = {matrix("a.q_scale", DTYPE_F16, 3, 2), matrix("n", DTYPE_U32, 1, 1),
                               matrix("a.q_weight", DTYPE_U32, 3, 8)};

    assert_string_equal(merged("q3f16_1", tensors, 3), "n[1,1] a.weight[3,80]");
    assert_string_equal(merged("q0f16", tensors, 3), "a.q_scale[3,2] n[1,1] a.q_weight[3,8]");
}

UNIT_TEST(what_does_not_fit_is_left_out_with_a_reason)
{
    struct tensor tensors[] = {matrix("a.q_weight", DTYPE_U32, 8, 3),
                               matrix("a.q_scale", DTYPE_F16, 2, 3)};

    assert_contains(merged("q4f16_1", tensors, 2),
                    "u32 words [8,3] and f16 scales [2,3] do not fit q4f16_1");
    assert_contains(merged("q4f16_0", tensors, 1), "without their scales");
    assert_contains(merged("q4f16_0", tensors + 1, 1), "without their packed words");
    tensors[0] = matrix("a.q_weight", DTYPE_F32, 8, 3);
    assert_contains(merged("q4f16_0", tensors, 2), "do not fit");
}

UNIT_TEST(an_unknown_scheme_is_refused_by_name)
{
    assert_null(mlc_scheme_named("q4f16_ft", &rig.error));
    assert_contains(rig.error.text, "\"q4f16_ft\"");
    assert_contains(rig.error.text, "q4f16_1");
}

int mlc_tests(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(numbered_pairs_are_found_in_any_order),
        rig_test(scales_that_are_words_too_pair_by_number),
        rig_test(named_pairs_become_weights),
        rig_test(what_does_not_fit_is_left_out_with_a_reason),
        rig_test(an_unknown_scheme_is_refused_by_name),
    };

    return cmocka_run_group_tests_name("mlc", tests, NULL, NULL);
}
