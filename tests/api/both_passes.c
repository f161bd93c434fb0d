#include "tests/api/both_passes.h"

#include <math.h>

lowtri_attention random_training_call(int64_t work) {
    lowtri_attention call = random_call(scene, work);
    make_differentiable(scene, &call);
    add_training_rules(scene, &call);
    return call;
}

lowtri_gradients plain_gradients(const lowtri_attention *call) {
    const struct shape rows = query_shape(call, call->width), keys = key_shape(call, call->width);
    return (lowtri_gradients){.size = sizeof(lowtri_gradients),
                              .d_out = call->q,
                              .d_q = plain_tensor(scene, LOWTRI_F32, rows),
                              .d_k = plain_tensor(scene, LOWTRI_F32, keys),
                              .d_v = plain_tensor(scene, LOWTRI_F32, keys)};
}

struct gradient_values run_backward(const lowtri_attention *call,
                                    const lowtri_gradients *gradients) {
    trace = (struct trace){0};
    const struct steering steering = {forced_tiling(), &trace};
    assert_ok(lowtri_backward_steered(context, call, gradients, &steering, &error));
    return take_gradients(scene, call, gradients);
}

struct gradient_values differentiate(const lowtri_attention *call,
                                     const lowtri_gradients *gradients) {
    const struct steering steering = {.tiling = forced_tiling()};
    assert_ok(lowtri_attend_steered(context, call, &steering, &error));
    return run_backward(call, gradients);
}

struct gradient_values differentiate_from_f32(const lowtri_attention *call,
                                              const lowtri_gradients *gradients) {
    lowtri_attention exact = *call;
    exact.precision = LOWTRI_PRECISION_F32;
    assert_ok(lowtri_attend(context, &exact, &error));
    return run_backward(call, gradients);
}

void assert_right_gradients(const lowtri_attention *call, const lowtri_gradients *gradients,
                            struct gradient_values result) {
    const struct gradient_values expected = reference_gradients(scene, call, gradients);
    if (are_close(call, gradients, &result, &expected)) return;
    print_call(call);
    FAIL("%s", "the gradients are not the reference's");
}

void assert_same_gradients(struct gradient_values a, struct gradient_values b) {
    assert_false(a.wrote_between_elements || b.wrote_between_elements);
    for (enum gradient which = 0; which < GRADIENTS; which++) {
        if (a.values[which])
            assert_memory_equal(a.values[which], b.values[which],
                                entry_count(a.shapes[which]) * sizeof(double));
    }
}

lowtri_attention random_long_call(void) {
    lowtri_attention call = {.size = sizeof call, .batch = PICK(scene, 1, 2), .kv_heads = 1};
    call.heads = PICK(scene, 1, 3, 4);
    call.queries = choose(scene, 600, 900) / call.heads;
    call.keys = choose(scene, 200, 700);
    call.width = PICK(scene, 4, 9);
    add_random_lengths(scene, &call);
    add_random_rules(scene, &call);
    add_random_tensors(scene, &call);
    make_differentiable(scene, &call);
    add_training_rules(scene, &call);
    return call;
}

void check_a_spoiled_row(lowtri_attention call) {
    const lowtri_gradients gradients = random_gradients(scene, &call);
    const struct gradient_values clean = differentiate_from_f32(&call, &gradients);

    const struct sequence sequence = sequence_of(&call, choose(scene, 0, call.batch - 1));
    if (!sequence.filled_keys || !sequence.live_queries) return;
    const int64_t column = choose(scene, 0, sequence.filled_keys - 1);
    const int64_t query = choose(scene, 0, sequence.live_queries - 1);
    lowtri_attention of_d_out = call;
    of_d_out.out = gradients.d_out;
    switch (choose(scene, 0, 3)) {
    case 0: blank(k_line(&call, &sequence, 0, column), call.width); break;
    case 1: blank(v_line(&call, &sequence, 0, column), value_width_of(&call)); break;
    case 2: blank(q_line(&call, &sequence, 0, query), call.width); break;
    default: blank(out_line(&of_d_out, &sequence, 0, query), value_width_of(&call)); break;
    }

    const struct gradient_values spoiled = differentiate_from_f32(&call, &gradients);
    const struct gradient_values expected = reference_gradients(scene, &call, &gradients);
    const lowtri_attention skipping = without_sentinels(call);
    const struct gradient_values least =
        call.bias.data ? reference_gradients(scene, &skipping, &gradients) : expected;
    for (enum gradient which = 0; which < GRADIENTS; which++) {
        for (int64_t i = 0; clean.values[which] && i < entry_count(clean.shapes[which]); i++) {
            const bool is_reached =
                isnan(expected.values[which][i]) &&
                (isnan(least.values[which][i]) || isnan(spoiled.values[which][i]));
            if (is_near(spoiled.values[which][i], is_reached ? NAN : clean.values[which][i], 0))
                continue;
            print_call(&call);
            FAIL("entry %d of gradient %d is %g, from %g", (int)i, which, spoiled.values[which][i],
                 clean.values[which][i]);
        }
    }
}
