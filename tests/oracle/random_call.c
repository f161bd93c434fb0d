#include "tests/oracle/random_call.h"

enum { MOST_KV_HEADS = 16 };

static int64_t random_width(struct scene *scene) {
    if (one_in(scene, 3)) return choose(scene, 1, 70);
    if (one_in(scene, 8)) return PICK(scene, 160, 192, 255, 256, 512, 576, 1023, LOWTRI_MAX_WIDTH);
    return PICK(scene, 32, 32, 64, 64, 80, 96, 112, 128);
}

/* Half of the lengths lie at the edge of a vector, a panel or a tile. */
static int64_t random_length(struct scene *scene, int64_t most) {
    const int64_t length = choose(scene, 1, most), step = PICK(scene, 1, 1, 16, 64);
    return length > step ? length / step * step + choose(scene, -1, 1) : length;
}

lowtri_attention random_shape(struct scene *scene, int64_t work) {
    lowtri_attention call = {.size = sizeof call};
    call.batch = PICK(scene, 1, 1, 2, 3);
    call.kv_heads = PICK(scene, 1, 1, 2, 3, 1, 1, 2, MOST_KV_HEADS);
    if (call.kv_heads == MOST_KV_HEADS) call.kv_heads = choose(scene, 4, MOST_KV_HEADS);
    const int64_t group = one_in(scene, 3) ? choose(scene, 1, 17) : PICK(scene, 1, 1, 2, 4);
    call.heads = call.kv_heads * group;
    call.width = random_width(scene);
    if (one_in(scene, 3)) call.value_width = random_width(scene);
    if (group == 1 && one_in(scene, 2)) call.kv_heads = 0;

    /* Decode, the few queries whose keys are split, and prefill. */
    const int64_t most_queries = PICK(scene, 1, 4, 16, 66, 200, 300);
    const int64_t most_keys = most_queries > 66 ? PICK(scene, 70, 600) : PICK(scene, 40, 300, 2500);
    call.queries = random_length(scene, most_queries);
    call.keys = one_in(scene, 6) ? call.queries : random_length(scene, most_keys);

    /* Converting a key costs about as much as using it in a few rows. */
    while (call.batch * kv_heads_of(&call) * (group * call.queries + 8) * call.keys *
               (call.width + value_width_of(&call) + 32) >
           work) {
        if (call.batch > 1 && one_in(scene, 3))
            call.batch--;
        else if (call.queries > 1 && one_in(scene, 2))
            call.queries = call.queries * 2 / 3;
        else
            call.keys = call.keys * 2 / 3;
    }
    if (one_in(scene, 60)) call.queries = 0;
    if (one_in(scene, 60)) call.keys = 0;
    return call;
}

/* Turns `extent` from the longest sequence into the total. */
static const int32_t *random_packing(struct scene *scene, int64_t batch, int64_t *extent) {
    int32_t *starts = NEW(scene, int32_t, batch + 1);
    starts[0] = 0;
    for (int64_t i = 0; i < batch; i++)
        starts[i + 1] =
            starts[i] +
            (int32_t)(one_in(scene, 5) ? choose(scene, 0, 1) : choose(scene, *extent / 3, *extent));
    *extent = starts[batch];
    return starts;
}

void add_random_pages(struct scene *scene, lowtri_attention *call) {
    lowtri_pages *pages = &call->pages;
    pages->page_size = PICK(scene, 1, 3, 16, 16, 17, 64, 100, 256);
    const int64_t most_pages = divide_up(call->keys, pages->page_size);
    if (one_in(scene, 2)) pages->stride = most_pages + choose(scene, 0, 2);
    pages->page_count = call->batch * most_pages + 1;

    int32_t *shuffled = NEW(scene, int32_t, pages->page_count);
    for (int32_t page = 0; page < pages->page_count; page++) {
        const uint64_t other = random_bits(scene) % (page + 1);
        shuffled[page] = shuffled[other];
        shuffled[other] = page;
    }
    const int64_t stride = page_stride_of(call);
    int32_t *table = NEW(scene, int32_t, call->batch * stride);
    for (int64_t index = 0; index < call->batch; index++) {
        const int64_t used = divide_up(sequence_of(call, index).filled_keys, pages->page_size);
        for (int64_t i = 0; i < stride; i++)
            table[index * stride + i] = i < used ? *shuffled++ : i % 2 ? -1 : INT32_MAX;
    }
    pages->table = table;
}

/* Up to `most`, and more often near it, so that intersections leave something visible. */
static int32_t nearly(struct scene *scene, int64_t most) {
    return (int32_t)(most - choose(scene, 0, most / PICK(scene, 1, 3, 8, 16)));
}

void add_random_lengths(struct scene *scene, lowtri_attention *call) {
    if (one_in(scene, 5)) call->cu_seqlens_q = random_packing(scene, call->batch, &call->queries);
    if (one_in(scene, call->cu_seqlens_q ? 2 : 20))
        call->cu_seqlens_k = random_packing(scene, call->batch, &call->keys);

    int32_t *filled = NEW(scene, int32_t, call->batch), *live = NEW(scene, int32_t, call->batch);
    int32_t *starts = NEW(scene, int32_t, call->batch), *ends = NEW(scene, int32_t, call->batch);
    for (int64_t index = 0; index < call->batch; index++) {
        const struct sequence sequence = sequence_of(call, index);
        filled[index] = nearly(scene, sequence.keys);
        live[index] = nearly(scene, sequence.queries);
        ends[index] = nearly(scene, sequence.keys);
        starts[index] = ends[index] - nearly(scene, ends[index]);
    }
    if (one_in(scene, 3)) call->cache_lens = filled;
    if (one_in(scene, 5)) call->q_lens = live;
    if (one_in(scene, 5)) call->key_starts = starts;
    if (one_in(scene, 5)) call->key_ends = ends;
    if (!call->cu_seqlens_k && one_in(scene, 4)) add_random_pages(scene, call);
}

lowtri_type random_float_type(struct scene *scene) {
    return PICK(scene, LOWTRI_F32, LOWTRI_F32, LOWTRI_F16, LOWTRI_BF16);
}

lowtri_type random_cache_type(struct scene *scene, int64_t width) {
    if (width % BLOCK == 0 && one_in(scene, 3))
        return PICK(scene, LOWTRI_Q8_0, LOWTRI_Q4_0, LOWTRI_Q8_0, LOWTRI_Q4_0, LOWTRI_Q4_1,
                    LOWTRI_Q5_0, LOWTRI_Q5_1, LOWTRI_IQ4_NL);
    return PICK(scene, LOWTRI_F32, LOWTRI_F16, LOWTRI_BF16, LOWTRI_FP8);
}

void store_inputs(struct scene *scene, const lowtri_attention *call) {
    for (int64_t index = 0; index < call->batch; index++) {
        const struct sequence sequence = sequence_of(call, index);
        for (int64_t head = 0; head < call->heads; head++)
            for (int64_t query = 0; query < sequence.live_queries; query++)
                store_normal(scene, q_line(call, &sequence, head, query), call->width, 1);
        for (int64_t head = 0; head < kv_heads_of(call); head++) {
            /* Broadcast heads share their keys, so all are stored at one size. */
            const float k_size = call->k_descale ? 1 / call->k_descale[0] : 1;
            for (int64_t column = 0; column < sequence.filled_keys; column++) {
                store_normal(scene, v_line(call, &sequence, head, column), value_width_of(call), 1);
                store_normal(scene, k_line(call, &sequence, head, column), call->width, k_size);
            }
        }
    }
}

void add_random_tensors(struct scene *scene, lowtri_attention *call) {
    const int64_t value_width = value_width_of(call);
    const bool is_uniform = one_in(scene, 3);
    const lowtri_type q_type = random_float_type(scene);
    const lowtri_type k_type = is_uniform ? q_type : random_cache_type(scene, call->width);
    const bool v_can_match = !is_blocked(k_type) || value_width % BLOCK == 0;
    const lowtri_type v_type = is_uniform || (v_can_match && one_in(scene, 2))
                                   ? k_type
                                   : random_cache_type(scene, value_width);
    const lowtri_type out_type = one_in(scene, 2) ? q_type : random_float_type(scene);

    call->q = random_tensor(scene, q_type, query_shape(call, call->width), OUTER_AXES);
    call->k = random_tensor(scene, k_type, key_shape(call, call->width), OUTER_AXES);
    if (v_can_match && value_width <= call->width && one_in(scene, call->value_width ? 2 : 12))
        call->v = with_strides(call->k, key_shape(call, call->width));
    else
        call->v = random_tensor(scene, v_type, key_shape(call, value_width), OUTER_AXES);
    call->out = random_tensor(scene, out_type, query_shape(call, value_width), NO_AXIS);
    if (!one_in(scene, 4)) call->lse = NEW(scene, float, row_count(call));
    call->precision = PICK(scene, LOWTRI_PRECISION_DEFAULT, LOWTRI_PRECISION_DEFAULT,
                           LOWTRI_PRECISION_FAST, LOWTRI_PRECISION_F32, LOWTRI_PRECISION_DEFAULT,
                           LOWTRI_PRECISION_HALF, LOWTRI_PRECISION_FAST, LOWTRI_PRECISION_HALF);
    store_inputs(scene, call);
}

void add_plain_tensors(struct scene *scene, lowtri_attention *call) {
    call->q = plain_tensor(scene, call->q.type, query_shape(call, call->width));
    call->k = plain_tensor(scene, call->k.type, key_shape(call, call->width));
    call->v = plain_tensor(scene, call->v.type, key_shape(call, value_width_of(call)));
    call->out = plain_tensor(scene, call->out.type, query_shape(call, value_width_of(call)));
    call->lse = NEW(scene, float, row_count(call));
    store_inputs(scene, call);
}

lowtri_attention random_call(struct scene *scene, int64_t work) {
    lowtri_attention call = random_shape(scene, work);
    add_random_lengths(scene, &call);
    add_random_rules(scene, &call);
    add_random_tensors(scene, &call);
    call.threads = (int32_t)choose(scene, 1, 3);
    return call;
}

static bool is_float(lowtri_type type) {
    return type == LOWTRI_F32 || type == LOWTRI_F16 || type == LOWTRI_BF16;
}

void make_differentiable(struct scene *scene, lowtri_attention *call) {
    if (!call->lse) call->lse = NEW(scene, float, row_count(call));
    if (!call->pages.table && is_float(call->k.type) && is_float(call->v.type)) return;
    call->pages = (lowtri_pages){0};
    call->k = random_tensor(scene, call->q.type, key_shape(call, call->width), NO_AXIS);
    call->v = random_tensor(scene, call->q.type, key_shape(call, value_width_of(call)), NO_AXIS);
    store_inputs(scene, call);
}

struct tiling random_tiling(struct scene *scene, const struct kernel_set *kernels) {
    struct tiling tiling = {.kernels = kernels};
    tiling.query_tile =
        (int32_t)PICK(scene, TILE_STEP, 2 * TILE_STEP, 3 * TILE_STEP, MAX_QUERY_TILE);
    tiling.key_tile = (int32_t)PICK(scene, TILE_STEP, 2 * TILE_STEP, 3 * TILE_STEP, MAX_KEY_TILE);
    const int64_t byte = choose(scene, 0, UINT8_MAX); /* one, as the kept fuzz inputs have it */
    tiling.prefetch = byte % 4 != 0;
    int64_t picks = byte / 4 * 5;
    for (enum variant i = 0; i < VARIANT_COUNT; picks /= value_count(i++))
        tiling.variants.picks[i] = (uint8_t)(picks % value_count(i));
    tiling.threads = (int32_t)choose(scene, 0, 3);
    tiling.placement = PICK(scene, PLACEMENT_SPREAD, PLACEMENT_COMPACT);
    tiling.computes_hidden = one_in(scene, 4);
    return tiling;
}
