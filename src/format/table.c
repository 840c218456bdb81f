/* The table of formats, and what is said of a file that is none of them. */
#include "format/entry.h"
#include "format/kinds.h"
#include "format/names.h"
#include "source/lfs.h"
#include "util/checked.h"
#include "util/path.h"
#include "util/text.h"

enum {
    HEAD_BYTES = 512
};

/* Those with a magic number come before those without. */
static const struct format *const formats[] = {
    &format_tensor_cache, &format_tfjs,        &format_gguf, &format_npz,
    &format_pytorch,      &format_safetensors, &format_onnx,
};

struct named_kind {
    const char *extensions;
    const char *text;
};

static const struct named_kind promises[] = {
    {"safetensors sft", "a safetensors file"},
    {"gguf", "a GGUF file"},
    {"pt pth ckpt ptl", "a PyTorch checkpoint"},
    {"onnx", "an ONNX model"},
    {"npz", "a NumPy archive"},
};

#define EXPORT "which is not supported; export it as safetensors"

/* These are refused without being opened. */
static const struct named_kind refusals[] = {
    {"distcp", "is a piece of a torch.distributed checkpoint (.distcp), which is not supported; "
               "join it with \"python -m torch.distributed.checkpoint.format_utils dcp_to_torch\""},
    {"h5 hdf5", "is an HDF5 file, as Keras and TensorFlow write, " EXPORT},
    {"keras", "is a Keras archive, " EXPORT},
    {"msgpack", "is a MessagePack file, as Flax writes, " EXPORT},
    {"tflite", "is a TensorFlow Lite model, " EXPORT},
    {"ot", "is a tch-rs archive, " EXPORT},
    {"mlmodel", "is a Core ML model, " EXPORT},
    {"pdparams pdiparams", "is a PaddlePaddle checkpoint, " EXPORT},
    {"caffemodel", "is a Caffe model, " EXPORT},
    {"nemo", "is a NeMo archive, which is not supported; unpack it with tar"},
    {"ort", "is an ONNX Runtime flatbuffer, which is not supported; use the .onnx file"},
    {"pte pt2", "is a torch.export program, " EXPORT},
};

static const char *text_for(const struct named_kind *kinds, size_t count, const char *name)
{
    const char *extension = path_extension(name);

    for (size_t i = 0; *extension && i < count; i++) {
        if (is_one_of(extension, kinds[i].extensions))
            return kinds[i].text;
    }
    return NULL;
}

/* Whether text is exactly the pattern, in which each # stands for a run of digits. */
static bool fits_pattern(const char *text, const char *pattern)
{
    for (; *pattern; pattern++) {
        size_t length = *pattern == '#' ? strspn(text, "0123456789") : *text == *pattern;

        if (length == 0)
            return false;
        text += length;
    }
    return *text == '\0';
}

static const char *refusal_for(const char *name)
{
    const char *extension = path_extension(name);

    if (strcasestr(name, ".gguf-split-") ||
        (strcasestr(name, ".gguf.") && fits_pattern(extension, "part#of#")))
        return "is a byte cut of a GGUF file, not a split GGUF; join the parts with cat";
    if (fits_pattern(extension, "data-#-of-#") || strcmp(name, "saved_model.pb") == 0)
        return "is part of a TensorFlow checkpoint or SavedModel, " EXPORT;
    return text_for(refusals, COUNT_OF(refusals), name);
}

const char *format_promised(const char *name)
{
    if (ends_with_any_case(name, ".pth.tar") || ends_with_any_case(name, ".pt.tar"))
        name = ".pt";
    return text_for(promises, COUNT_OF(promises), name);
}

bool format_wants_binary(const char *name)
{
    /* macOS leaves "._NAME", with only attributes in it, beside each file that it copies. */
    if (starts_with(name, "._"))
        return false;
    return format_promised(name) || is_one_of(path_extension(name), "bin ggml") ||
           refusal_for(name);
}

static bool is_tensor_cache_name(const char *name)
{
    return is_one_of(name, "tensor-cache.json ndarray-cache.json tensor-cache-b16.json "
                           "ndarray-cache-b16.json");
}

bool format_wants_json(const char *name)
{
    return is_tensor_cache_name(name) || strcmp(name, "model.json") == 0 ||
           (ends_with(name, "weights_manifest.json") && !starts_with(name, "._"));
}

static bool has_at(const uint8_t *head, size_t length, size_t offset, const char *magic)
{
    return range_fits(offset, strlen(magic), length) &&
           memcmp(head + offset, magic, strlen(magic)) == 0;
}

static bool is_text(const uint8_t *head, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (head[i] >= 0x7f || (head[i] < ' ' && (head[i] < '\t' || head[i] > '\r')))
            return false;
    }
    return true;
}

/* For a file that no parser wants: 0 if nobody would take it for weights. */
static int explain(const char *name, const uint8_t *head, size_t length, struct error *error)
{
    const char *promise = format_promised(name);

    if (has_at(head, length, 0, "lmgg") || has_at(head, length, 0, "fmgg") ||
        has_at(head, length, 0, "tjgg"))
        return fail(error, "is in a GGML format from before GGUF, which is not supported; "
                           "convert it to GGUF");
    if (!promise)
        return 0;
    if (length == 0)
        return fail(error, "is empty; " DOWNLOAD_AGAIN);
    if (has_at(head, length, 257, "ustar"))
        return fail(error, "is a tar archive, as the earliest PyTorch wrote, which is not "
                           "supported; load it and save it again");
    if (has_at(head, length, 0, "\x89HDF"))
        return fail(error, "is an HDF5 file, " EXPORT);
    if (length > 1 && head[0] == 0x80 && head[1] >= 2 && head[1] <= 5)
        return fail(error, "is a plain pickle, not %s; save it with torch.save", promise);
    if (is_text(head, length) && head[0] == '<')
        return fail(error, "is a web page, not %s; " DOWNLOAD_AGAIN, promise);
    /* Python keeps lists of folders in .pth files. */
    if (is_text(head, length) && ends_with(name, ".pth"))
        return 0;
    return fail(error, "is not %s, or its start is damaged or cut short; " DOWNLOAD_AGAIN, promise);
}

int format_parse_as(const struct format *format, struct parse *parse, struct error *error)
{
    parse->format = format;
    parse->first_tensor = parse->tensors->count;
    if (format->parse(parse, error) == 0 && parse_finish(parse, error) == 0)
        return 0;
    parse->tensors->count = parse->first_tensor;
    buf_free(&parse->metadata);
    return -1;
}

int format_parse_binary(struct parse *parse, struct error *error)
{
    const char *refusal = refusal_for(parse->name);
    uint64_t size = source_found_size(parse->source);
    uint8_t head[HEAD_BYTES];
    size_t length = (size_t)min_u64(size, sizeof head);

    if (refusal)
        return fail(error, "%s", refusal);
    /* A glance only picks the parser, and a file that is not ours must stay free to change. */
    if (source_read_unverified(parse->source, 0, length, head, error) < 0)
        return -1;
    if (lfs_is_pointer(head, length, size))
        return fail(error, "is a Git LFS pointer (%s bytes), not the weights; run \"git lfs pull\"",
                    grouped(size).text);
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (formats[i]->sniff && formats[i]->sniff(parse, head, length))
            return format_parse_as(formats[i], parse, error);
    }
    return explain(parse->name, head, length, error);
}

int format_parse_json(struct parse *parse, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (formats[i]->matches && formats[i]->matches(parse->json))
            return format_parse_as(formats[i], parse, error);
    }
    if (is_tensor_cache_name(parse->name))
        return fail(error, "lists no shards under \"records\"; convert the model again");
    return 0;
}

const struct format *format_folder_marked_by(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (formats[i]->marks_folder && formats[i]->marks_folder(name))
            return formats[i];
    }
    return NULL;
}
