/* Joining attention over parts of the keys. */
#include <math.h>

#include "tests/api/harness.h"

static const int32_t *per_sequence(const lowtri_attention *call, int64_t value) {
    int32_t *values = NEW(scene, int32_t, call->batch);
    for (int64_t index = 0; index < call->batch; index++) values[index] = (int32_t)value;
    return values;
}

static lowtri_part attend_to_columns(lowtri_attention call, int64_t start, int64_t end) {
    call.key_starts = per_sequence(&call, start);
    call.key_ends = per_sequence(&call, end);
    call.sinks = NULL;
    call.out = random_tensor(scene, LOWTRI_F32, query_shape(&call, value_width_of(&call)), NO_AXIS);
    call.lse = NEW(scene, float, row_count(&call));
    if (start == end) { /* whatever an empty part holds must be ignored */
        for (int64_t row = 0; row < row_count(&call); row++) call.lse[row] = -INFINITY;
    } else {
        assert_ok(lowtri_attend(context, &call, &error));
    }
    return (lowtri_part){call.out, call.lse};
}

static void check_merge(void) {
    lowtri_attention whole = random_shape(scene, SMALL_WORK / 2);
    whole.causal = one_in(scene, 2);
    add_random_tensors(scene, &whole);
    float *sinks = NEW(scene, float, whole.heads);
    for (int64_t head = 0; head < whole.heads; head++) sinks[head] = 3 * random_normal(scene);
    if (one_in(scene, 2)) whole.sinks = sinks;

    const int64_t count = choose(scene, 1, 5);
    lowtri_part *parts = NEW(scene, lowtri_part, count);
    for (int64_t i = 0, start = 0; i < count; i++) {
        const int64_t end = i == count - 1     ? whole.keys
                            : one_in(scene, 4) ? start
                                               : choose(scene, start, whole.keys);
        parts[i] = attend_to_columns(whole, start, end);
        start = end;
    }
    const lowtri_merge merge = {
        .size = sizeof merge,
        .batch = whole.batch,
        .heads = whole.heads,
        .queries = whole.queries,
        .value_width = value_width_of(&whole),
        .parts = parts,
        .part_count = count,
        .sinks = whole.sinks,
        .out = whole.out,
        .lse = whole.lse,
    };
    assert_ok(lowtri_merge_parts(context, &merge, &error));
    const struct result merged = take_result(scene, &whole);
    assert_close(&whole, merged, reference(scene, &whole));
}

TEST(parts_merge_into_attention_over_all_their_keys) {
    for_random_cases(60, check_merge);
}

static lowtri_part scalar_part(lowtri_type type, float value, float lse) {
    const lowtri_part part = {{.data = guarded(scene, stored_unit_bytes(type)), .type = type},
                              FLOATS(lse)};
    store((struct line){(uint8_t *)part.out.data, 0, type}, &value, 1);
    return part;
}

static lowtri_merge scalar_merge(lowtri_part first, lowtri_part second) {
    return (lowtri_merge){
        .size = sizeof(lowtri_merge),
        .batch = 1,
        .heads = 1,
        .queries = 1,
        .value_width = 1,
        .parts = ARRAY(scene, lowtri_part, first, second),
        .part_count = 2,
        .out.data = NEW(scene, float, 1),
        .lse = NEW(scene, float, 1),
    };
}

static void expect(lowtri_merge merge, double out, double lse) {
    assert_ok(lowtri_merge_parts(context, &merge, &error));
    assert_near(*(const float *)merge.out.data, out, 1e-6 * fabs(out));
    assert_near(*merge.lse, lse, isfinite(lse) ? 1e-6 * fabs(lse) : 0);
}

TEST(known_answers) {
    const lowtri_part one = scalar_part(LOWTRI_F16, 1, 0);
    const lowtri_part empty = scalar_part(LOWTRI_F32, NAN, -INFINITY);
    expect(scalar_merge(one, scalar_part(LOWTRI_BF16, 2, logf(3))), 1.75, log(4));
    expect(scalar_merge(empty, one), 1, 0);
    expect(scalar_merge(empty, empty), 0, -INFINITY);
    expect(scalar_merge(one, scalar_part(LOWTRI_F32, 1, NAN)), NAN, NAN);
    expect(scalar_merge(scalar_part(LOWTRI_F32, 0, 0), scalar_part(LOWTRI_F32, 1e38f, -95)), 0, 0);
    expect(scalar_merge(scalar_part(LOWTRI_F32, 1, -3e38f), scalar_part(LOWTRI_F32, 2, -3e38f)),
           1.5, -3e38);

    lowtri_merge with_sink = scalar_merge(one, one), sink_alone = scalar_merge(empty, empty);
    with_sink.sinks = sink_alone.sinks = FLOATS(logf(2));
    expect(with_sink, 0.5, log(4));
    expect(sink_alone, 0, log(2));
}

static lowtri_status try_merge(const lowtri_merge *call) {
    return lowtri_merge_parts(context, call, &error);
}

#define BAD(words, ...) REFUSES_CHANGE(try_merge, valid, words, __VA_ARGS__)

TEST(a_bad_call_is_refused) {
    const lowtri_part one = scalar_part(LOWTRI_F32, 1, 0);
    const lowtri_merge valid = scalar_merge(one, one);
    BAD("size", call.size = 0);
    BAD("queries", call.queries = -1);
    BAD("value_width", call.value_width = LOWTRI_MAX_WIDTH + 1);
    BAD("part_count", call.part_count = -1);
    BAD("parts", call.parts = NULL);
    BAD("parts[1]", call.parts = ARRAY(scene, lowtri_part, one, {one.out, NULL}));
    BAD("parts[1]", call.parts = ARRAY(scene, lowtri_part, one, scalar_part(LOWTRI_FP8, 1, 0)));
    BAD("overlap", call.out = one.out);
    BAD("overlap", call.lse = (float *)one.lse);
    BAD("sinks", call.sinks = FLOATS(NAN));
    assert_true(is_blank(scene, valid.out.data) && is_blank(scene, valid.lse));
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(parts_merge_into_attention_over_all_their_keys),
        CASE(known_answers),
        CASE(a_bad_call_is_refused),
    };
    return run_on_isa(argc, argv, tests, COUNT(tests));
}
