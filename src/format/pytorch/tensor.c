/* Turns the call that would rebuild a tensor into a view of its storage. */
#include "format/bounds.h"
#include "format/numpy/types.h"
#include "format/pytorch/pytorch.h"
#include "format/readers.h"
#include "reader/convert.h"
#include "reader/layout.h"
#include "util/checked.h"
#include "util/text.h"

/* The arguments of _rebuild_tensor_v3. Version 2 has the flags in the type's place. */
enum argument {
    STORAGE,
    OFFSET,
    SHAPE,
    STRIDES,
    REQUIRES_GRAD,
    HOOKS,
    TYPE,
    FLAGS
};

static const struct rebuilder {
    const char *name;
    const char *refusal;
} rebuilders[] = {
    {"_rebuild_tensor_v2", NULL},
    {"_rebuild_tensor_v3", NULL},
    {"_rebuild_tensor", NULL},
    {"_rebuild_qtensor", "is a quantised tensor, which is not supported; save its dequantize()"},
    {"_rebuild_sparse_tensor", "is a sparse tensor, which is not supported; save its to_dense()"},
    {"_rebuild_sparse_csr_tensor",
     "is a sparse tensor, which is not supported; save its to_dense()"},
    {"_rebuild_nested_tensor", "is a nested tensor, which is not supported; save its unbind()"},
    {"_rebuild_njt", "is a nested tensor, which is not supported; save its unbind()"},
    {"_rebuild_meta_tensor_no_storage", "is a meta tensor, which has no data"},
    {"_rebuild_wrapper_subclass",
     "is a tensor subclass with no data of its own; the tensors inside it are shown"},
};

/* A tensor as PyTorch sees it. An element of type f4 is a byte, which holds two values. */
struct view {
    struct storage storage;
    uint64_t offset;
    struct entry sizes;
    struct entry strides;
    size_t element_bytes;
    bool conjugate;
    bool negative;
};

static const struct rebuilder *find_rebuilder(const struct object *object)
{
    const char *name = value_global(object->callable, "torch");

    for (size_t i = 0; name[0] == '_' && i < COUNT_OF(rebuilders); i++) {
        if (strcmp(name, rebuilders[i].name) == 0)
            return &rebuilders[i];
    }
    return NULL;
}

/* Before 0.3 a tensor was an instance of a class such as torch.FloatTensor. */
static bool is_early_tensor(const struct object *object)
{
    return value_is(value_item(object->state, STORAGE), VALUE_PERSISTENT) &&
           ends_with(value_global(object->callable, "torch"), "Tensor");
}

bool torch_is_tensor(const struct object *object)
{
    return find_rebuilder(object) || is_early_tensor(object);
}

static const struct value *view_arguments(const struct object *object)
{
    return find_rebuilder(object) ? object->arguments : object->state;
}

bool torch_tensor_storage(const struct object *object, struct storage *storage)
{
    return torch_storage(value_item(view_arguments(object), STORAGE), storage);
}

bool torch_read_shape(const struct value *sizes, struct entry *entry)
{
    uint64_t size;

    if (value_is_call(sizes, "torch", "Size"))
        sizes = value_item(sizes->object->arguments, 0);
    for (size_t i = 0; i < value_length(sizes) && i <= TENSOR_RANK_MAX; i++) {
        if (!value_u64(sizes->items[i], &size))
            return false;
        entry_add_dimension(entry, size);
    }
    return value_is(sizes, VALUE_TUPLE) || value_is(sizes, VALUE_LIST);
}

/* The names are NumPy's, but PyTorch packs no type of under a byte except this one. */
bool torch_find_type(const char *name, enum dtype *type)
{
    if (strcmp(name, "float4_e2m1fn_x2") == 0) {
        *type = DTYPE_F4;
        return true;
    }
    return numpy_type_named(name, type) && dtype_info(*type)->block_elements == 1;
}

/* conj() and some negations only set a flag, and leave the stored values as they were. */
static bool read_flags(struct value *flags, struct view *view)
{
    const struct value *dict = value_dict(flags);

    if (dict && dict->count > 4)
        return false;
    for (size_t i = 0; dict && i < dict->count; i += 2) {
        bool set = value_is_true(dict->items[i + 1]);

        if (value_is_text(dict->items[i], "conj"))
            view->conjugate = set;
        else if (value_is_text(dict->items[i], "neg"))
            view->negative = set;
        else if (set)
            return false;
    }
    return true;
}

static bool read_view(const struct value *arguments, struct view *view)
{
    return value_u64(value_item(arguments, OFFSET), &view->offset) &&
           torch_read_shape(value_item(arguments, SHAPE), &view->sizes) &&
           torch_read_shape(value_item(arguments, STRIDES), &view->strides) &&
           view->sizes.rank == view->strides.rank;
}

/* How many elements lie from the view's first to its last. It has at least one. */
static bool measure_span(const struct view *view, uint64_t *span)
{
    *span = 1;
    for (size_t i = 0; i < view->sizes.rank; i++) {
        uint64_t reach;

        if (!mul_u64(view->sizes.shape[i] - 1, view->strides.shape[i], &reach) ||
            !add_u64(*span, reach, span))
            return false;
    }
    return true;
}

static int add_values(struct torch *torch, const struct view *view, const struct entry *entry,
                      const struct reader *data)
{
    struct parse *parse = torch->parse;
    enum dtype_class class = dtype_info(entry->type)->class;
    bool conjugate = view->conjugate && class == CLASS_COMPLEX;

    data = reader_little_endian(parse->arena, data, entry->type, torch->big_endian);
    if (view->negative &&
        (view->element_bytes == 1 || (class != CLASS_FLOAT && class != CLASS_COMPLEX)))
        return entry_broken(parse, entry, "is a negated view of %s, which is not supported",
                            dtype_info(entry->type)->name);
    if (view->negative || conjugate)
        data = reader_negated(parse->arena, data, entry->type, view->negative,
                              view->negative != conjugate);
    return entry_add(parse, entry, data);
}

static int add_view(struct torch *torch, const struct view *view, const struct entry *entry)
{
    struct parse *parse = torch->parse;
    const char *fault;
    const struct reader *storage = torch_storage_reader(torch, &view->storage, &fault);
    uint64_t span;

    if (fault)
        return entry_broken(parse, entry, "has a storage that %s", fault);
    if (!storage)
        return fail_memory(parse->error);
    if (entry->count == 0)
        return entry_add(parse, entry, reader_window(parse->arena, storage, 0, 0));
    if (!measure_span(view, &span) ||
        !range_fits(view->offset, span, storage->size / view->element_bytes))
        return entry_broken(parse, entry, "reaches past the end of its storage");
    if (!expansion_allowed(span * view->element_bytes, entry->bytes))
        return entry_drop(parse, entry, "repeats its elements to %s, past " EXPANSION_LIMIT_TEXT,
                          human_size(entry->bytes).text);
    return add_values(torch, view, entry,
                      reader_strided(parse->arena, storage, view->element_bytes, view->offset,
                                     view->sizes.rank, view->sizes.shape, view->strides.shape));
}

static void set_shape(struct entry *entry, const struct view *view)
{
    uint64_t values = dtype_info(entry->type)->block_elements;

    entry->rank = view->sizes.rank;
    memcpy(entry->shape, view->sizes.shape, sizeof entry->shape);
    if (values > 1 && entry->rank == 0)
        entry_add_dimension(entry, values);
    else if (entry->rank > 0 && entry->rank <= TENSOR_RANK_MAX)
        entry->shape[entry->rank - 1] *= values;
}

static bool is_distributed(const struct object *object)
{
    return *value_global(value_item(object->arguments, 0), "torch.distributed") != '\0';
}

/* A problem for each tensor of each rank would crowd out those that matter. */
static int note_distributed(struct torch *torch)
{
    if (!torch->distributed && !format_folder_marked_by(torch->parse->name))
        parse_problem(torch->parse, "holds one rank's pieces of DTensors or ShardedTensors, which "
                                    "are shown as they are, not whole");
    torch->distributed = torch->parse->incomplete = true;
    return 0;
}

int torch_add_tensor(struct torch *torch, const struct object *object, struct entry *entry)
{
    struct parse *parse = torch->parse;
    const struct rebuilder *rebuilder = find_rebuilder(object);
    const struct value *arguments = view_arguments(object);
    bool typed = rebuilder && ends_with(rebuilder->name, "_v3");
    struct view view = {0};

    if (rebuilder && is_distributed(object))
        return note_distributed(torch);
    if (rebuilder && rebuilder->refusal)
        return entry_drop(parse, entry, "%s", rebuilder->refusal);
    if (!torch_storage(value_item(arguments, STORAGE), &view.storage))
        return entry_drop(parse, entry, "has a malformed or unsupported storage");
    if (!torch_storage_use(torch, &view.storage))
        return fail_memory(parse->error);
    entry->type = view.storage.type;
    const char *type = value_global(value_item(arguments, TYPE), "torch");
    if (typed && !torch_find_type(type, &entry->type))
        return entry_drop(parse, entry, "has the unsupported type torch.%s", type);
    if (!read_view(arguments, &view))
        return entry_drop(parse, entry, "has a malformed offset, shape or stride");
    if (!read_flags(value_item(arguments, typed ? FLAGS : TYPE), &view))
        return entry_drop(parse, entry, "has a flag that is not supported");
    view.element_bytes = dtype_info(entry->type)->block_bytes;
    set_shape(entry, &view);
    int result = entry_measure(parse, entry);
    return result > 0 ? add_view(torch, &view, entry) : result;
}

/* NumPy has no bfloat16, so such a tensor leaves its device as float32, with its low half zero. */
int torch_retype_last(struct torch *torch, const struct value *dtype)
{
    struct parse *parse = torch->parse;
    struct tensor *tensor = &parse->tensors->items[parse->tensors->count - 1];
    const char *name = value_global(dtype, "torch");
    uint64_t count = tensor_elements(tensor), stride = 2;
    enum dtype type;

    if (torch_find_type(name, &type) && type == tensor->type)
        return 0;
    if (strcmp(name, "bfloat16") != 0 || tensor->type != DTYPE_F32)
        return tensor_break(parse, tensor,
                            "is stored as %s and loaded as torch.%.40s, which is not supported",
                            dtype_info(tensor->type)->name, name);
    tensor->type = DTYPE_BF16;
    tensor->data =
        reader_strided(parse->arena, tensor->data, sizeof(uint16_t), 1, 1, &count, &stride);
    return tensor->data ? 0 : fail_memory(parse->error);
}
