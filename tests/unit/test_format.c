/* The parts of the parsers that need no file: names, and whatever reads through a cursor. */
#include "unit.h"

#include <limits.h>

#include "format/numpy/npy.h"
#include "format/pickle/pickle.h"
#include "format/protobuf.h"
#include "format/weight_map.h"
#include "format/zip/zip.h"

/* A string literal and its length, NULs included. */
#define BYTES(literal) literal, sizeof(literal) - 1

static struct error error;

UNIT_TEST(a_name_has_a_role)
{
    static const struct {
        const char *name;
        enum file_role role;
    } cases[] = {
        {"model.SafeTensors", ROLE_WEIGHTS},
        {"best.pth.tar", ROLE_WEIGHTS},
        {"params_shard_0.bin", ROLE_WEIGHTS},
        {"model.gguf.part", ROLE_WEIGHTS},
        {"tensor-cache.json", ROLE_INDEX},
        {"model.safetensors.index.fp16.json", ROLE_INDEX},
        {"ndarray-cache-b16.json", ROLE_SPARE},
        {"resnet.th", ROLE_AMBIGUOUS},
        {"model.pt.1", ROLE_AMBIGUOUS},
        {"model.pt?download=true", ROLE_AMBIGUOUS},
        {"weights", ROLE_AMBIGUOUS},
        {"._model.pt", ROLE_NONE},
        {".gitignore", ROLE_NONE},
        {"config.json", ROLE_NONE},
        {"film.mkv.part", ROLE_NONE},
        {"model.pt.tmp", ROLE_NONE},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        if (format_role(cases[i].name) != cases[i].role)
            assert_string_equal(cases[i].name, "a name with another role");
    }
}

UNIT_TEST(a_stem_has_no_extension_shard_number_or_index)
{
    static const char *const cases[][3] = {
        {"epoch=3.ckpt", "epoch=3", "ckpt"},
        {"best.pth.tar", "best", "pth.tar"},
        {"model.fp16-00001-of-00002.safetensors", "model.fp16", "safetensors"},
        {"model.safetensors.index.fp16.json", "model.fp16", "safetensors"},
        {"pytorch_model.bin.fp16.index.json", "pytorch_model.fp16", "bin"},
        {"x-00003-of-00002.gguf", "x-00003-of-00002", "gguf"},
        {"..pt", "..pt", "pt"},
        {"weights", "weights", ""},
    };
    struct arena arena = {0};
    struct name_parts parts;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_true(format_split_name(&arena, cases[i][0], &parts));
        assert_string_equal(parts.stem, cases[i][1]);
        assert_string_equal(parts.extension, cases[i][2]);
    }
    arena_free(&arena);
}

UNIT_TEST(rank_comes_before_stem_in_standing_for_a_folder)
{
    const struct format *safetensors = format_promised("x.safetensors");
    const struct format *pytorch = format_promised("x.pt");

    assert_true(format_precedence(safetensors, "model") <
                format_precedence(safetensors, "adapter_model"));
    assert_true(format_precedence(safetensors, "adapter_model") <
                format_precedence(pytorch, "model"));
    assert_int_equal(format_precedence(safetensors, "best"), INT_MAX);
}

UNIT_TEST(every_row_can_be_found_and_has_a_name_of_its_own)
{
    for (size_t i = 0; formats[i]; i++) {
        assert_true(formats[i]->sniff || formats[i]->matches || formats[i]->marks_folder);
        assert_true(!formats[i]->parts_named || formats[i]->promise);
        for (size_t k = 0; k < i; k++)
            assert_string_not_equal(formats[i]->name, formats[k]->name);
    }
}

UNIT_TEST(a_cursor_keeps_its_first_failure)
{
    struct cursor cursor = cursor_over_memory(BYTES("\x01\x02\xff\xfe"), &error);

    assert_int_equal(cursor_number(&cursor, 2), 0x0201);
    cursor.big_endian = true;
    assert_int_equal(cursor_signed(&cursor, 2), -2);
    assert_false(cursor_holds(&cursor, UINT64_MAX / 2 + 1, 2));
    assert_true(cursor.overran);
    cursor_refuse(&cursor, "a later fault");
    assert_contains(error.text, "runs past its end");
    assert_null(cursor_take(&cursor, 0));
    cursor_close(&cursor);
}

static struct value *unpickle(struct pickle *pickle, const char *bytes, size_t length)
{
    struct cursor cursor = cursor_over_memory(bytes, length, &error);
    struct value *value = pickle_read(pickle, &cursor);

    cursor_close(&cursor);
    return value;
}

UNIT_TEST(a_pickled_call_is_kept_as_data_and_a_cycle_as_a_cycle)
{
    /* d = {"call": os.getcwd(-1)}; d["self"] = d */
    static const char bytes[] = "\x80\x02}q\x00(U\x04"
                                "callcos\ngetcwd\nJ\xff\xff\xff\xff\x85RU\x04selfh\x00u.";
    struct pickle pickle = {0};
    struct value *root = unpickle(&pickle, BYTES(bytes));
    const struct value *call = present(value_lookup(root, "call"));
    const struct value *argument = present(value_item(call->object->arguments, 0));

    assert_true(value_is_call(call, "os", "getcwd"));
    assert_int_equal(argument->integer, -1);
    assert_ptr_equal(value_lookup(root, "self"), root);
    for (size_t length = 0; length < sizeof bytes - 1; length++)
        assert_null(unpickle(&pickle, bytes, length));
    pickle_free(&pickle);
}

UNIT_TEST(a_malformed_pickle_is_refused)
{
    static const char *const pickles[] = {".", "h\x05.", "Nt.", "NNs.", "N\xff."};
    struct pickle pickle = {0};

    for (size_t i = 0; i < COUNT_OF(pickles); i++) {
        assert_null(unpickle(&pickle, pickles[i], strlen(pickles[i])));
        assert_int_equal(error.code, EINVAL);
    }
    pickle_free(&pickle);
}

static int read_npy(const char *literal, struct npy *array, struct entry *entry)
{
    char bytes[256] = "\x93NUMPY\x01";
    size_t length = strlen(literal);

    bytes[8] = (char)length;
    memcpy(bytes + 10, literal, length + 1);
    struct cursor cursor = cursor_over_memory(bytes, 10 + length, &error);
    *array = (struct npy){0};
    *entry = (struct entry){0};
    int result = npy_read_header(&cursor, array, entry);
    cursor_close(&cursor);
    return result;
}

UNIT_TEST(an_npy_header_is_a_python_literal)
{
    struct npy array;
    struct entry entry;

    assert_int_equal(
        read_npy("{\"shape\":(3L, 4L,), 'fortran_order': True, 'descr': '>i2', }", &array, &entry),
        0);
    assert_true(array.fortran_order && array.big_endian);
    assert_int_equal(entry.type, DTYPE_I16);
    assert_int_equal(entry.rank, 2);
    assert_int_equal(entry.shape[1], 4);
    assert_int_equal(
        read_npy("{'descr': '<U3', 'fortran_order': False, 'shape': ()}", &array, &entry), 0);
    assert_int_equal(array.content, NPY_NOT_NUMBERS);
    assert_int_equal(read_npy("{'descr': '<f4', 'shape': (1,)}", &array, &entry), -1);
    assert_int_equal(
        read_npy("{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}", &array, &entry), -1);
}

UNIT_TEST(a_protobuf_field_stays_within_its_message)
{
    static const char bytes[] = "\x08\xac\x02\x12\x02hi\x1a\x05rest and more";
    struct protobuf protobuf = {.cursor = cursor_over_memory(BYTES(bytes), &error)};
    struct message message = {0, 13};
    struct field field;

    assert_true(protobuf_next(&protobuf, &message, &field));
    assert_int_equal(field.integer, 300);
    assert_true(protobuf_next(&protobuf, &message, &field));
    assert_true(field_is(&field, 2, WIRE_BYTES));
    assert_int_equal(field.value.start, 5);
    assert_false(protobuf_next(&protobuf, &message, &field));
    assert_contains(error.text, "breaks off at byte 9");
    cursor_close(&protobuf.cursor);
}

static int fetch_bytes(void *bytes, uint64_t offset, size_t length, void *out, struct error *unused)
{
    (void)unused;
    memcpy(out, (const char *)bytes + offset, length);
    return 0;
}

UNIT_TEST(a_zip_member_stays_before_the_directory)
{
    enum {
        DIRECTORY = 33,
        PACKED = DIRECTORY + 20,
        END = DIRECTORY + 47
    };
    /* One stored member "w" of two bytes. */
    char bytes[END + 22] = {
        'P',
        'K',
        3,
        4,
        [26] = 1,
        [30] = 'w',
        'a',
        'b',
        [DIRECTORY] = 'P',
        'K',
        1,
        2,
        [PACKED] = 2,
        [DIRECTORY + 24] = 2,
        [DIRECTORY + 28] = 1,
        [DIRECTORY + 46] = 'w',
        [END] = 'P',
        'K',
        5,
        6,
        [END + 10] = 1,
        [END + 12] = 47,
        [END + 16] = DIRECTORY,
    };
    struct zip zip;

    assert_int_equal(zip_open_over(&zip, NULL, fetch_bytes, bytes, sizeof bytes, &error), 0);
    assert_string_equal(zip.entries.items[0].name, "w");
    assert_null(zip_fault(&zip.entries.items[0]));
    zip_close(&zip);
    bytes[PACKED]++;
    assert_int_equal(zip_open_over(&zip, NULL, fetch_bytes, bytes, sizeof bytes, &error), 0);
    assert_string_equal(zip_fault(&zip.entries.items[0]), "runs past its place in the zip");
    zip_close(&zip);
    assert_int_equal(zip_open_over(&zip, NULL, fetch_bytes, bytes, sizeof bytes - 1, &error), -1);
    assert_true(zip.cut);
    zip_close(&zip);
}

static int read_weight_map(const char *text, struct weight_map *map)
{
    struct json_span document = {text, strlen(text)};

    weight_map_free(map);
    *map = (struct weight_map){0};
    assert_int_equal(json_validate(&document, &error), 0);
    return weight_map_read(document, map, &error);
}

UNIT_TEST(a_weight_map_gives_each_tensor_one_shard)
{
    struct weight_map map = {0};

    assert_int_equal(
        read_weight_map("{\"weight_map\":{\"a\":\"s10\",\"b\":\"s9\",\"c\":\"s10\"}}", &map), 1);
    assert_string_equal(map.shards.items[0]->path, "s9");
    assert_int_equal(map.shards.items[1]->tensors, 2);
    assert_int_equal(read_weight_map("{\"weight_map\":{\"a\":\"s\",\"\\u0061\":\"t\"}}", &map), -1);
    assert_contains(error.text, "lists a twice");
    assert_int_equal(read_weight_map("{\"weight_map\":[]}", &map), 0);
    weight_map_free(&map);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_name_has_a_role),
        cmocka_unit_test(a_stem_has_no_extension_shard_number_or_index),
        cmocka_unit_test(rank_comes_before_stem_in_standing_for_a_folder),
        cmocka_unit_test(every_row_can_be_found_and_has_a_name_of_its_own),
        cmocka_unit_test(a_cursor_keeps_its_first_failure),
        cmocka_unit_test(a_pickled_call_is_kept_as_data_and_a_cycle_as_a_cycle),
        cmocka_unit_test(a_malformed_pickle_is_refused),
        cmocka_unit_test(an_npy_header_is_a_python_literal),
        cmocka_unit_test(a_protobuf_field_stays_within_its_message),
        cmocka_unit_test(a_zip_member_stays_before_the_directory),
        cmocka_unit_test(a_weight_map_gives_each_tensor_one_shard),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
