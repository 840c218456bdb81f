#include "analysis/sweep.h"

#include <stdlib.h>

#include "util/checked.h"
#include "util/lock.h"
#include "util/parallel.h"

enum {
    PIECE_ELEMENTS = 64 * 1024,
    SEGMENT_PIECES_MIN = 128,
    SEGMENTS_MAX = 64, /* of one tensor */
};

/* One thread's share of a pass. */
struct segment {
    struct pass *pass;
    uint64_t first;
    uint64_t end;
};

/* A thread's working memory for one side. It belongs to a tree, so it changes with the tree. */
struct lane {
    struct tree *tree;
    struct read_ctx *ctx;
};

struct run {
    const struct sweep *sweep;
    VEC(struct segment) segments;
    uint8_t *partials;  /* one for each segment */
    struct lane *lanes; /* two for each worker */
    size_t workers;
    size_t stretch; /* segments for each worker */
    struct meter *meter;
    struct lock lock;
    bool out_of_memory;
};

struct input {
    struct tensor tensor; /* the subject's, in the order in which it is read */
    struct read_ctx *ctx;
    struct handle *handle;
    uint8_t *buffer;
};

static int input_open(struct input *input, struct lane *lane, const struct subject *subject,
                      uint64_t elements, bool any_order, struct error *error)
{
    if (lane->tree != subject->tree || !lane->ctx) {
        read_ctx_free(lane->ctx);
        *lane = (struct lane){subject->tree, tree_read_ctx(subject->tree)};
    }
    if (!lane->ctx)
        return fail_memory(error);
    input->ctx = lane->ctx;
    input->tensor = *subject->tensor;
    if (any_order)
        input->tensor.data = reader_in_any_order(subject->tensor->data);
    input->handle = tree_open_tensor(subject->tree, subject->checkpoint, &input->tensor,
                                     &(struct opening){.ctx = lane->ctx}, error);
    if (!input->handle)
        return -1;
    /* A last block that is partial is decoded whole. */
    input->buffer = read_ctx_push(lane->ctx, (size_t)bytes_of(subject->tensor->type, elements) +
                                                 dtype_info(subject->tensor->type)->block_bytes);
    return input->buffer ? 0 : fail_memory(error);
}

static void input_close(struct input *input)
{
    if (input->buffer)
        read_ctx_pop(input->ctx);
    if (input->handle)
        handle_close(input->handle);
}

static size_t sides_of(const struct pass *pass)
{
    return pass->subjects[1].tensor ? 2 : 1;
}

static int measure_segment(struct run *run, const struct segment *segment, size_t sides,
                           const struct input *inputs, void *partial, struct error *error)
{
    for (uint64_t first = segment->first; first < segment->end; first += PIECE_ELEMENTS) {
        size_t count = (size_t)min_u64(PIECE_ELEMENTS, segment->end - first);
        struct piece pieces[2];

        for (size_t side = 0; side < sides; side++) {
            enum dtype type = segment->pass->subjects[side].tensor->type;
            size_t length = (size_t)bytes_of(type, count);
            uint64_t offset = first / PIECE_ELEMENTS * bytes_of(type, PIECE_ELEMENTS);

            if (handle_read(inputs[side].handle, inputs[side].ctx, offset, length,
                            inputs[side].buffer, error) < 0)
                return -1;
            pieces[side] = (struct piece){type, inputs[side].buffer};
            run->meter->done += length;
        }
        for (size_t done = 0; done < count; done += SLICE_ELEMENTS) {
            run->sweep->measure(run->sweep->context, pieces,
                                (size_t)min_u64(SLICE_ELEMENTS, count - done), partial);
            for (size_t side = 0; side < sides && done + SLICE_ELEMENTS < count; side++)
                pieces[side].bytes += bytes_of(pieces[side].type, SLICE_ELEMENTS);
        }
    }
    return 0;
}

static void record_failure(struct run *run, struct pass *pass, const struct error *error)
{
    lock_acquire(&run->lock);
    if (!pass->failure) {
        pass->failure = malloc(sizeof *error);
        if (pass->failure)
            *pass->failure = *error;
        run->out_of_memory |= !pass->failure;
    }
    lock_release(&run->lock);
}

static void work_on_segment(void *context, size_t turn, size_t worker)
{
    struct run *run = context;
    /* Turns go round distant stretches, so that workers check different shards at one time. */
    size_t index = turn % run->workers * run->stretch + turn / run->workers;
    struct input inputs[2] = {0};
    struct error error;
    int result = 0;

    if (index >= run->segments.count)
        return;
    const struct segment *segment = &run->segments.items[index];
    size_t sides = sides_of(segment->pass);
    for (size_t side = 0; result == 0 && side < sides; side++)
        result = input_open(
            &inputs[side], &run->lanes[2 * worker + side], &segment->pass->subjects[side],
            min_u64(PIECE_ELEMENTS, segment->end - segment->first), run->sweep->any_order, &error);
    if (result == 0)
        result = measure_segment(run, segment, sides, inputs,
                                 run->partials + index * run->sweep->result_size, &error);
    if (result < 0)
        record_failure(run, segment->pass, &error);
    input_close(&inputs[0]);
    input_close(&inputs[1]);
}

/* Even an empty tensor gets a segment, so that its source is checked. */
static bool add_segments(struct run *run, struct pass *pass)
{
    uint64_t elements = tensor_elements(pass->subjects[0].tensor);
    uint64_t pieces = divide_up(elements, PIECE_ELEMENTS);
    uint64_t step = max_u64(SEGMENT_PIECES_MIN, divide_up(pieces, SEGMENTS_MAX)) * PIECE_ELEMENTS;
    uint64_t first = 0;

    for (size_t side = 0; side < sides_of(pass); side++)
        run->meter->total += pass->subjects[side].tensor->data->size;
    do {
        if (!VEC_PUSH(&run->segments,
                      (struct segment){pass, first, min_u64(first + step, elements)}))
            return false;
        first += step;
    } while (first < elements);
    return true;
}

static void run_segments(struct run *run)
{
    const struct sweep *sweep = run->sweep;

    run->stretch = (size_t)divide_up(run->segments.count, run->workers);
    parallel_for(run->stretch * run->workers, run->workers, work_on_segment, run);
    for (size_t i = 0; i < run->segments.count; i++)
        sweep->merge(run->segments.items[i].pass->result, run->partials + i * sweep->result_size);
    for (size_t i = 0; i < 2 * run->workers; i++)
        read_ctx_free(run->lanes[i].ctx);
}

bool sweep_run(const struct sweep *sweep, struct pass *passes, size_t count, struct meter *meter)
{
    struct run run = {.sweep = sweep,
                      .meter = meter,
                      .workers = processor_count(),
                      .lock = LOCK_INIT(LOCK_FRONT_END)};
    bool ready = true;

    if (count == 0)
        return true;
    for (size_t i = 0; ready && i < count; i++)
        ready = add_segments(&run, &passes[i]);
    meter->sweeps++;
    run.partials = calloc(run.segments.count + 1, sweep->result_size);
    run.lanes = calloc(2 * run.workers, sizeof *run.lanes);
    ready = ready && run.partials && run.lanes;
    if (ready)
        run_segments(&run);
    free(run.lanes);
    free(run.partials);
    free(run.segments.items);
    return ready && !run.out_of_memory;
}
