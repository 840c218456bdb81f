/* Weights in formats that are not read. They are named, with a way to get at them. */
#include <ctype.h>
#include <limits.h>
#include <stdio.h>

#include "format/protobuf.h"
#include "format/tensorflow/table.h"
#include "format/unsupported.h"
#include "util/checked.h"
#include "util/path.h"
#include "util/text.h"

#define EXPORT "export it as safetensors or ONNX"
#define ORIGINAL "use the model that it was converted from"
#define SAVEZ "save its arrays under their names with numpy.savez"

/* The start of a file. */
struct sample {
    const struct parse *parse;
    const uint8_t *head;
    size_t length;
};

/* The file beside a NAME.bin that is called NAME and this extension, or NULL. */
static struct source *beside_bin(const struct parse *parse, const char *extension)
{
    char name[NAME_MAX + 1];

    if (!ends_with(parse->name, ".bin"))
        return NULL;
    snprintf(name, sizeof name, "%.*s%s", (int)(path_extension(parse->name) - parse->name),
             parse->name, extension);
    return parse->neighbours->find(parse->neighbours->context, name);
}

/* Its weights are bare bytes, and only the XML beside them tells. */
static bool is_openvino(const struct sample *file)
{
    struct source *graph = beside_bin(file->parse, "xml");
    uint8_t head[HEAD_BYTES];
    struct error ignored;

    if (!graph)
        return ends_with(file->parse->name, ".xml") &&
               head_mentions(file->head, file->length, "<net ");
    size_t length = (size_t)min_u64(source_found_size(graph), sizeof head);
    return source_read_unverified(graph, 0, length, head, &ignored) == 0 &&
           head_mentions(head, length, "<net ");
}

static bool is_ncnn(const struct sample *file)
{
    return beside_bin(file->parse, "param") != NULL;
}

/* A version, and then the length and the name of a class such as TransformerSpec. */
static bool is_ctranslate2(const struct sample *file)
{
    size_t end = file->length > 6 ? 6 + (size_t)load_le16(file->head + 4) : 0;

    return end > 6 + sizeof "Spec" && end <= file->length && load_le32(file->head) < 64 &&
           memcmp(file->head + end - sizeof "Spec", "Spec", sizeof "Spec") == 0;
}

/*
 * Where a protobuf starts with a list, whose first item has a name and then a second field, gives
 * the first byte in that field. Else 0.
 */
static int after_first_name(const struct sample *file)
{
    struct error ignored;
    struct cursor cursor = cursor_over_memory(file->head, file->length, &ignored);
    bool fits = cursor_number(&cursor, 1) == (1 << 3 | WIRE_BYTES) && cursor_varint(&cursor) > 0 &&
                cursor_number(&cursor, 1) == (1 << 3 | WIRE_BYTES);

    cursor_skip(&cursor, cursor_varint(&cursor));
    fits = fits && cursor_number(&cursor, 1) == (2 << 3 | WIRE_BYTES) && cursor_varint(&cursor) > 0;
    int first = fits ? (int)cursor_number(&cursor, 1) : 0;

    cursor_close(&cursor);
    return first;
}

/* A node's name is followed by its operation, such as Placeholder. */
static bool is_frozen_graph(const struct sample *file)
{
    return isupper(after_first_name(file));
}

/* A parameter's name is followed by its shape, or for a scalar by its type. */
static bool is_mindspore(const struct sample *file)
{
    int first = after_first_name(file);

    return first == (1 << 3 | WIRE_VARINT) || first == (2 << 3 | WIRE_BYTES);
}

static bool is_frozen_saved_model(const struct sample *file)
{
    return strcmp(file->parse->name, "saved_model.pb") == 0 &&
           !parse_has_beside(file->parse, "variables/variables.index");
}

/* It is a table, as the later index is, with the values in it too. */
static bool is_one_file_tensorflow(const struct sample *file)
{
    return (!file->parse->ambiguous || strstr(file->parse->name, "ckpt") ||
            format_name_suggests_weights(file->parse->name)) &&
           table_sniff(file->parse);
}

/* Three small numbers for a version. */
static bool is_darknet(const struct sample *file)
{
    return ends_with(file->parse->name, ".weights") && file->length > 12 &&
           load_le32(file->head) == 0 && load_le32(file->head + 4) - 1 < 2 &&
           load_le32(file->head + 8) < 16;
}

static bool is_text_pickle(const struct sample *file)
{
    return head_mentions(file->head, file->length, "cnumpy.core.multiarray\n") ||
           head_mentions(file->head, file->length, "cnumpy._core.multiarray\n");
}

static bool is_npy(const struct sample *file)
{
    return head_has_at(file->head, file->length, 0, "\x93NUMPY");
}

/* Most are data or statistics. One of objects is how numpy.save keeps a dict of arrays. */
static bool is_npy_of_weights(const struct sample *file)
{
    const char *name = file->parse->name;

    return is_npy(file) && (head_mentions(file->head, file->length, "'|O'") ||
                            format_name_suggests_weights(name) || format_promised(name));
}

#define MAGIC(at, bytes) .offset = (at), .magic = (bytes), .magic_length = sizeof(bytes) - 1

/* A kind is known by any one of its extensions, its magic number and its test. */
static const struct kind {
    const char *what;
    const char *way_out;
    const char *extensions;
    size_t offset;
    const char *magic;
    size_t magic_length;
    bool (*test)(const struct sample *file);
} kinds[] = {
    {"a GGML model from before GGUF", "convert it to GGUF", MAGIC(0, "lmgg")},
    {"a GGML model from before GGUF", "convert it to GGUF", MAGIC(0, "fmgg")},
    {"a GGML model from before GGUF", "convert it to GGUF", MAGIC(0, "tjgg")},
    {"an ONNX Runtime flatbuffer", "use the .onnx file", "ort", MAGIC(4, "ORTM")},
    {"an ExecuTorch program", "save the model's state_dict() with torch.save", "pte",
     MAGIC(4, "ET12")},
    {"a Core ML model", ORIGINAL, "mlmodel", MAGIC(64, "\xef\xbe\xad\xde")},
    {"a TensorRT engine", ORIGINAL, MAGIC(0, "ftrt")},
    {"a LiteRT-LM bundle", "take the .tflite out of it", "litertlm", MAGIC(0, "LITERTLM")},
    {"an MXNet checkpoint", SAVEZ, MAGIC(0, "\x12\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0")},
    {"a Lua Torch model", "read it with the torchfile package, and " SAVEZ,
     MAGIC(8, "\3\0\0\0V 1")},
    {"a CTranslate2 model", ORIGINAL, .test = is_ctranslate2},
    {"an OpenVINO model", ORIGINAL, .test = is_openvino},
    {"an ncnn model", ORIGINAL, .test = is_ncnn},
    {"a Darknet model", EXPORT, .test = is_darknet},
    {"a frozen TensorFlow graph", "convert it to ONNX with tf2onnx", .test = is_frozen_graph},
    {"a SavedModel with no variables/variables.index",
     "restore that folder, or if the graph is frozen convert it to ONNX with tf2onnx",
     .test = is_frozen_saved_model},
    {"a MindSpore model", "convert it with mindspore.ckpt_to_safetensors, or export it as ONNX",
     "mindir", .test = is_mindspore},
    {"a pickle of protocol 0 or 1", "load it, and dump it again with protocol 4",
     .test = is_text_pickle},
    {"a lone NumPy array", SAVEZ, .test = is_npy_of_weights},
    {"a TensorFlow checkpoint in one file, from before version 0.12",
     "read it with tf.train.load_checkpoint, and " SAVEZ, .test = is_one_file_tensorflow},
    {"a torch.export program", "save the model's state_dict() with torch.save",
     .extensions = "pt2"},
    {"a tch-rs archive", "save it as safetensors", .extensions = "ot"},
    {"a PaddlePaddle inference model", "convert it with paddle2onnx", .extensions = "pdiparams"},
    {"a Caffe model", EXPORT, .extensions = "caffemodel"},
    {"a joblib file", "load it, and save it with pickle.dump", .extensions = "joblib"},
    {"an Equinox model", "load it, and " SAVEZ, .extensions = "eqx"},
    {"a model that was compiled for a device", ORIGINAL, .extensions = "mnn rknn dlc hef"},
};

static bool has_extension(const struct kind *kind, const char *name)
{
    return kind->extensions && *path_extension(name) &&
           is_one_of(path_extension(name), kind->extensions);
}

bool foreign_name(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (has_extension(&kinds[i], name))
            return true;
    }
    return false;
}

static bool has_content(const struct kind *kind, const struct sample *file)
{
    if (kind->test)
        return kind->test(file);
    return kind->magic && range_fits(kind->offset, kind->magic_length, file->length) &&
           memcmp(file->head + kind->offset, kind->magic, kind->magic_length) == 0;
}

int foreign_refuse(struct parse *parse, const uint8_t *head, size_t length)
{
    const struct sample file = {parse, head, length};
    bool named = foreign_name(parse->name);

    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (named ? has_extension(&kinds[i], parse->name) : has_content(&kinds[i], &file))
            return fail(parse->error, "is %s, which is not supported; %s", kinds[i].what,
                        kinds[i].way_out);
    }
    if (is_npy(&file))
        parse->remark = "is a lone NumPy array, which is no checkpoint; " SAVEZ;
    if (strcmp(parse->name, "saved_model.pb") == 0)
        parse->remark = "is only the graph of a SavedModel; give its folder";
    return 0;
}
