/* The input chooses a valid call, then damages it. What is accepted must match float64; what is
 * refused must say why and write nothing. The same then goes for its backward pass.
 *
 * No expression draws twice, since compilers differ in the order. With LOWTRI_TEST_PRINT set, each
 * call is printed, so that two builds can be compared. */

#include "dispatch/api/context.h"
#include "dispatch/api/steered.h"
#include "dispatch/machine/tiers.h"
#include "tests/fuzz/fuzz.h"
#include "tests/oracle/gradients.h"
#include "tests/oracle/random_call.h"
#include "tests/oracle/result.h"

enum { WORK = 600000 };

static int32_t odd_integer(struct scene *scene) {
    if (one_in(scene, 2)) return (int32_t)choose(scene, -3, 130);
    return (int32_t)PICK(scene, INT32_MIN, INT32_MIN + 1, -65536, 1 << 24, 1 << 30, INT32_MAX - 64,
                         INT32_MAX - 1, INT32_MAX);
}

/* Changes that leave the buffers large enough for any call that is accepted. */
static void damage_rule(struct scene *scene, lowtri_attention *call) {
    int32_t *const numbers[] = {
        &call->precision,       &call->causal,      &call->has_q_offset,   &call->q_offset,
        &call->has_window_left, &call->window_left, &call->global_keys,    &call->has_window_right,
        &call->window_right,    &call->chunk,       &call->has_mask_below,
    };
    const struct {
        const int32_t *values;
        int64_t count;
    } arrays[] = {
        {call->q_offsets, call->batch},
        {call->cache_lens, call->batch},
        {call->key_starts, call->batch},
        {call->key_ends, call->batch},
        {call->q_lens, call->batch},
        {call->prefix_lens, call->batch},
        {call->q_positions, call->queries},
        {call->key_positions, call->keys},
        {call->cu_seqlens_q, call->batch + 1},
        {call->cu_seqlens_k, call->batch + 1},
        {call->pages.table, call->pages.table ? call->batch * page_stride_of(call) : 0},
    };
    const int64_t which = choose(scene, 0, COUNT(arrays) - 1);
    if (!arrays[which].values || !arrays[which].count) {
        const int32_t value = odd_integer(scene);
        *numbers[choose(scene, 0, COUNT(numbers) - 1)] = value;
        return;
    }
    int32_t *entry = (int32_t *)arrays[which].values + choose(scene, 0, arrays[which].count - 1);
    *entry = odd_integer(scene);
}

/* Changes that would outgrow the buffers, so the call is sized and never run. */
static void damage_geometry(struct scene *scene, lowtri_context *context, lowtri_attention call) {
    enum { TENSORS = 8 };
    lowtri_tensor *const tensors[TENSORS] = {&call.q,          &call.k,       &call.v,
                                             &call.out,        &call.visible, &call.blocked,
                                             &call.block_mask, &call.bias};
    /* These arrays are as long as the extents say, and may be read. */
    call.q_positions = call.key_positions = NULL;
    for (int64_t changes = choose(scene, 1, 3); changes > 0; changes--) {
        lowtri_tensor *tensor = tensors[choose(scene, 0, TENSORS - 1)];
        int64_t *const numbers[] = {
            &tensor->batch_stride, &tensor->head_stride,
            &tensor->token_stride, &tensor->element_stride,
            &call.width,           &call.value_width,
            &call.queries,         call.pages.table ? &call.pages.page_count : &call.keys,
        };
        int32_t *const kinds[] = {&tensor->type, &tensor->layout, &call.block_rows,
                                  &call.block_keys, &call.threads};
        const bool changes_kind = one_in(scene, 3);
        int64_t value = odd_integer(scene);
        if (changes_kind) {
            *kinds[choose(scene, 0, COUNT(kinds) - 1)] = (int32_t)value;
            continue;
        }
        value *= PICK(scene, 1, 1, 4, INT64_C(1) << 32);
        *numbers[choose(scene, 0, COUNT(numbers) - 1)] = value;
    }
    size_t bytes = 0;
    lowtri_error error = {0};
    const lowtri_status status = lowtri_plan_size(context, &call, 2, &bytes, &error);
    REQUIRE(status == LOWTRI_OK ? bytes > 0 : error.message[0]);
}

static lowtri_context *choose_context(struct scene *scene) {
    static lowtri_context *contexts[TIER_COUNT];
    const struct kernel_set *usable[TIER_COUNT];
    const int64_t index = choose(scene, 0, UINT8_MAX) % lowtri_usable_kernels(usable);
    const lowtri_options options = {sizeof options, usable[index]->name, "/nonexistent", 1, NULL};
    if (!contexts[index])
        REQUIRE(lowtri_context_create(&options, &contexts[index], NULL) == LOWTRI_OK);
    return contexts[index];
}

/* Changes that would outgrow the buffers, as above. */
static void damage_gradients(struct scene *scene, lowtri_context *context,
                             const lowtri_attention *call, lowtri_gradients gradients) {
    enum { TENSORS = 5 };
    lowtri_tensor *const tensors[TENSORS] = {&gradients.d_out, &gradients.d_q, &gradients.d_k,
                                             &gradients.d_v, &gradients.d_bias};
    lowtri_tensor *tensor = tensors[choose(scene, 0, TENSORS - 1)];
    int64_t *const strides[] = {&tensor->batch_stride, &tensor->head_stride, &tensor->token_stride,
                                &tensor->element_stride};
    int64_t value = odd_integer(scene);
    switch (choose(scene, 0, 4)) {
    case 0: tensor->type = (int32_t)value; break;
    case 1: tensor->layout = (int32_t)value; break;
    case 2: tensor->data = call->q.data; break;
    default:
        value *= PICK(scene, 1, 4, INT64_C(1) << 32);
        *strides[choose(scene, 0, COUNT(strides) - 1)] = value;
    }
    size_t bytes = 0;
    lowtri_error error = {0};
    const lowtri_status status =
        lowtri_backward_plan_size(context, call, &gradients, 2, &bytes, &error);
    REQUIRE(status == LOWTRI_OK ? bytes > 0 : error.message[0]);
}

/* For a call that was accepted. */
static void train(struct scene *scene, lowtri_context *context, lowtri_attention call,
                  const struct steering *steering) {
    make_differentiable(scene, &call);
    add_training_rules(scene, &call);
    if (one_in(scene, 3)) make_reproducible(scene, &call);
    const lowtri_gradients gradients = random_gradients(scene, &call);
    damage_gradients(scene, context, &call, gradients);
    if (getenv("LOWTRI_TEST_PRINT")) print_call(&call);

    REQUIRE(lowtri_attend_steered(context, &call, steering, NULL) == LOWTRI_OK);
    REQUIRE(lowtri_backward_steered(context, &call, &gradients, steering, NULL) == LOWTRI_OK);
    const struct result result = take_result(scene, &call);
    const struct gradient_values found = take_gradients(scene, &call, &gradients);
    const struct gradient_values expected = reference_gradients(scene, &call, &gradients);
    const bool matches = is_close(&call, &result, reference(scene, &call)) &&
                         are_close(&call, &gradients, &found, &expected);
    if (!matches) print_call(&call);
    REQUIRE(matches);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
    struct scene scene = {.script = bytes, .script_bytes = count};
    lowtri_context *context = choose_context(&scene);
    const struct tiling tiling = random_tiling(&scene, lowtri_context_kernels(context));
    const struct steering steering = {.tiling = one_in(&scene, 2) ? &tiling : NULL};
    const int64_t damages = PICK(&scene, 0, 1, 1, 3);
    lowtri_attention call = random_call(&scene, WORK);
    damage_geometry(&scene, context, call);
    for (int64_t i = 0; i < damages; i++) damage_rule(&scene, &call);

    if (getenv("LOWTRI_TEST_PRINT")) print_call(&call);

    lowtri_error error = {0};
    if (lowtri_attend_steered(context, &call, &steering, &error) == LOWTRI_OK) {
        const struct result result = take_result(&scene, &call);
        const bool matches = is_close(&call, &result, reference(&scene, &call));
        if (!matches) print_call(&call);
        REQUIRE(matches);
        if (one_in(&scene, 2)) train(&scene, context, call, &steering);
    } else {
        REQUIRE(damages > 0 && error.message[0]);
        REQUIRE(is_blank(&scene, call.out.data) && (!call.lse || is_blank(&scene, call.lse)));
    }
    free_buffers(&scene);
    return 0;
}
