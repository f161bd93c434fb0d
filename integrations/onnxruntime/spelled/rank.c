#include "spelled/rank.h"

enum { MAX_DEPTH = 12 };

static const char *const like_first_input[] = {"Cast",
                                               "Erf",
                                               "Gelu",
                                               "Identity",
                                               "LayerNormalization",
                                               "Neg",
                                               "Not",
                                               "Relu",
                                               "RMSNormalization",
                                               "RotaryEmbedding",
                                               "Slice",
                                               "Softmax",
                                               "Split",
                                               "Tanh",
                                               "Tile",
                                               "Trilu",
                                               NULL};
static const char *const like_highest_input[] = {"Add",     "And",   "Concat", "Div", "Equal",
                                                 "Greater", "Less",  "Max",    "Mul", "Or",
                                                 "Sub",     "Where", NULL};

static bool is_one_of(node_ref node, const char *const *names) {
    while (*names && !is_operator(node, *names)) names++;
    return *names != NULL;
}

static struct rank exactly(int64_t count) {
    return (struct rank){(int)max64(count, 0), count >= 0};
}

static struct rank higher(struct rank a, struct rank b) {
    return (struct rank){(int)max64(a.at_least, b.at_least), a.is_exact && b.is_exact};
}

static struct rank sum(struct rank a, struct rank b) {
    return (struct rank){a.at_least + b.at_least, a.is_exact && b.is_exact};
}

static struct rank difference(struct rank a, struct rank b) {
    return b.is_exact ? (struct rank){(int)max64(a.at_least - b.at_least, 0), a.is_exact}
                      : exactly(UNKNOWN);
}

/* The length of a value that is used as a list of extents or axes. */
static struct rank list_length(value_ref list, int depth) {
    node_ref node = producer_of(list);
    if (is_operator(node, "Unsqueeze")) return exactly(1);
    if (declared_extent(list, 0) >= 0 || !is_operator(node, "Concat") || depth == 0)
        return exactly(declared_extent(list, 0));
    struct rank length = exactly(0);
    for (int i = 0; i < input_count(node); i++)
        length = sum(length, list_length(input_of(node, i), depth - 1));
    return length;
}

static struct rank axis_count(node_ref node, int depth) {
    int64_t axes[MAX_RANK];
    if (input_of(node, 1)) return list_length(input_of(node, 1), depth);
    return exactly(ints_attribute(node, "axes", axes));
}

static struct rank infer(value_ref value, int depth) {
    node_ref node = producer_of(value);
    if (declared_rank(value) != UNKNOWN || !node || depth-- == 0)
        return exactly(declared_rank(value));

    int64_t order[MAX_RANK];
    value_ref first = input_of(node, 0), second = input_of(node, 1);
    if (is_operator(node, "Transpose")) return exactly(ints_attribute(node, "perm", order));
    if (is_operator(node, "Reshape")) return list_length(second, depth);
    if (is_operator(node, "Expand")) return higher(infer(first, depth), list_length(second, depth));
    if (is_operator(node, "Unsqueeze")) return sum(infer(first, depth), axis_count(node, depth));
    if (is_operator(node, "Squeeze")) {
        /* An empty list of axes may mean all of those that have an extent of one. */
        const struct rank count = axis_count(node, depth);
        return count.at_least > 0 ? difference(infer(first, depth), count) : exactly(UNKNOWN);
    }
    if (is_operator(node, "Gather"))
        return difference(sum(infer(first, depth), infer(second, depth)), exactly(1));
    if (is_operator(node, "Gemm")) return exactly(2);
    if (is_operator(node, "MatMul")) {
        const struct rank a = infer(first, depth), b = infer(second, depth);
        return a.at_least >= 2 && b.at_least >= 2 ? higher(a, b) : exactly(UNKNOWN);
    }
    if (is_one_of(node, like_first_input)) return infer(first, depth);
    if (!is_one_of(node, like_highest_input)) return exactly(UNKNOWN);
    struct rank rank = exactly(0);
    for (int i = 0; i < input_count(node); i++)
        rank = higher(rank, infer(input_of(node, i), depth));
    return rank;
}

struct rank rank_of(value_ref value) {
    return infer(value, MAX_DEPTH);
}
