/* params/ and f32/: a tensor's elements and nothing else. */
#include "reader/convert.h"
#include "view/view.h"

uint64_t tensor_bytes_as(const struct tensor *tensor, enum dtype type)
{
    return type == tensor->type ? tensor->data->size : tensor_elements(tensor) * sizeof(float);
}

const struct reader *tensor_reader_as(struct arena *arena, const struct tensor *tensor,
                                      enum dtype type)
{
    return type == tensor->type
               ? tensor->data
               : reader_f32(arena, tensor->data, tensor->type, tensor_elements(tensor));
}

static enum dtype own_type(const struct tensor *tensor)
{
    return tensor->type;
}

static enum dtype f32_type(const struct tensor *tensor)
{
    return dtype_decodable(tensor->type) ? DTYPE_F32 : DTYPE_COUNT;
}

const struct view params_view = {
    .name = "params", .type = own_type, .size = tensor_bytes_as, .reader = tensor_reader_as};

const struct view f32_view = {.name = "f32",
                              .decoded = true,
                              .type = f32_type,
                              .size = tensor_bytes_as,
                              .reader = tensor_reader_as};
