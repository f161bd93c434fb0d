/* Finds the pattern around a Softmax. Every value inside a claim has no reader outside it, so
 * nothing goes missing, and fusing cannot close a cycle. */
#include "spelled/absorb.h"
#include "spelled/gain.h"
#include "spelled/rank.h"

enum { MAX_STEPS = MAX_TERMS + MAX_SCALES, FIRST_PLAIN_SOFTMAX = 13, NEWEST_SOFTMAX = 13 };

/* A higher fill leaves its keys a share of the weight, so the library could skip none. */
static const float highest_fill = -1000;

static bool require_readers(struct claim *claim, value_ref value, int count, const char *what) {
    if (reader_count(value) == count) return true;
    const bool is_output = reader_count(value) == UNKNOWN;
    return decline(claim, "its %s are also %s", what,
                   is_output ? "an output" : "read by another node");
}

static bool require_matrix(struct claim *claim, value_ref value, const char *what) {
    const int rank = rank_of(value).at_least;
    if (rank > MAX_RANK) return decline(claim, "%s has more than %d axes", what, MAX_RANK);
    return rank >= 2 || decline(claim, "%s is not known to have two axes or more", what);
}

static bool require_narrow(struct claim *claim, value_ref value) {
    return declared_extent(value, -1) <= LOWTRI_MAX_WIDTH ||
           decline(claim, "its heads are wider than %d", LOWTRI_MAX_WIDTH);
}

/* ---- From the Softmax back to Q and K ---- */

static bool comes_from_product(value_ref value, int steps);

/* Which input of an Add or a Where holds the scores. */
static int scores_port(node_ref node, int steps) {
    const int first = is_operator(node, "Where");
    if (!first && !is_operator(node, "Add")) return ABSENT;
    for (int port = first; port <= first + 1; port++)
        if (comes_from_product(input_of(node, port), steps)) return port;
    return ABSENT;
}

static bool comes_from_product(value_ref value, int steps) {
    node_ref node = producer_of(value);
    if (is_operator(node, "MatMul")) return true;
    if (steps == 0) return false;
    if (scaled_input(node)) return comes_from_product(scaled_input(node), steps - 1);
    return scores_port(node, steps - 1) != ABSENT;
}

/* mask.expand_as(scores) reads the scores' shape, only to broadcast as its reader would anyway. */
static bool absorb_expand_as(struct claim *claim, value_ref *entries, value_ref scores) {
    node_ref expand = producer_of(*entries), shape = producer_of(input_of(expand, 1));
    if (!is_operator(expand, "Expand") || !is_operator(shape, "Shape") ||
        input_of(shape, 0) != scores || int_attribute(shape, "start", 0) != 0 ||
        has_attribute(shape, "end") || reader_count(*entries) != 1 ||
        reader_count(output_of(shape, 0)) != 1)
        return false;
    *entries = input_of(expand, 0);
    return claim_node(claim, expand) && claim_node(claim, shape);
}

static bool match_product(struct claim *claim, value_ref scores, struct pattern *pattern) {
    node_ref node = producer_of(scores);
    while (scaled_input(node)) {
        scores = scaled_input(node);
        if (!absorb_scale(claim, node, pattern) || !require_readers(claim, scores, 1, "scores"))
            return false;
        node = producer_of(scores);
    }
    if (!is_operator(node, "MatMul"))
        return decline(claim, "it scales the scores after a mask or bias");
    value_ref q = input_of(node, 0), k = input_of(node, 1);
    if (is_constant(k)) return decline(claim, "it follows a linear layer, whose keys are weights");
    if (!require_matrix(claim, q, "Q") || !require_matrix(claim, k, "K") ||
        !require_narrow(claim, q) || !claim_node(claim, node))
        return false;
    pattern->declared_width = declared_extent(q, -1);
    absorb_operand(claim, q, &pattern->q, pattern);
    absorb_operand(claim, k, &pattern->k, pattern);
    return true;
}

static bool match_fill(struct claim *claim, value_ref fill, struct spelled_term *term) {
    float number;
    if (!is_scalar(fill)) return decline(claim, "its Where does not fill with one number");
    if (read_constant_scalar(fill, &number) && !(number <= highest_fill))
        return decline(claim, "its Where fills with %g, which hides nothing", number);
    term->fill_input = claim_input(claim, fill);
    return true;
}

/* `readers` is how many nodes of the claim read the scores. `later` terms follow them. */
static bool match_scores(struct claim *claim, value_ref scores, int readers, int later,
                         struct pattern *pattern) {
    if (!require_readers(claim, scores, readers, "scores")) return false;
    node_ref node = producer_of(scores);
    const int port = scores_port(node, MAX_STEPS);
    if (port == ABSENT) return match_product(claim, scores, pattern);
    if (later == MAX_TERMS)
        return decline(claim, "it has more than %d masks and biases", MAX_TERMS);

    const bool adds = is_operator(node, "Add");
    value_ref before = input_of(node, port), entries = input_of(node, adds ? 1 - port : 0);
    const int readers_before = 1 + absorb_expand_as(claim, &entries, before);
    if (rank_of(entries).at_least > MAX_RANK)
        return decline(claim, "a mask or bias has more than %d axes", MAX_RANK);
    if (!claim_node(claim, node) ||
        !match_scores(claim, before, readers_before, later + 1, pattern))
        return false;
    struct spelled_term *term = &pattern->terms[pattern->term_count++];
    term->kind = adds ? ADD_BIAS : port == 1 ? FILL_WHERE_FALSE : FILL_WHERE_TRUE;
    absorb_operand(claim, entries, &term->entries, NULL);
    return adds || match_fill(claim, input_of(node, 3 - port), term);
}

/* ---- From the Softmax on to the output ---- */

/* Where(IsNaN(weights), 0, weights). Returns its result, or else the weights. */
static value_ref absorb_nan_guard(struct claim *claim, value_ref weights, struct pattern *pattern) {
    for (int i = 0; i < 2 && reader_count(weights) == 2; i++) {
        node_ref test = reader_of(weights, i), where = reader_of(weights, 1 - i);
        float fill;
        if (is_operator(test, "IsNaN") && is_operator(where, "Where") &&
            input_of(where, 0) == output_of(test, 0) && reader_count(output_of(test, 0)) == 1 &&
            read_constant_scalar(input_of(where, 1), &fill) && fill == 0) {
            pattern->zeroes_nan = claim_node(claim, test) && claim_node(claim, where);
            return output_of(where, 0);
        }
    }
    return weights;
}

static bool match_values(struct claim *claim, value_ref weights, struct pattern *pattern) {
    weights = absorb_nan_guard(claim, weights, pattern);
    if (!require_readers(claim, weights, 1, "weights")) return false;
    node_ref node = reader_of(weights, 0);
    if (!is_operator(node, "MatMul"))
        return decline(claim, "its weights go to %s, not MatMul", operator_name(node));
    if (input_of(node, 0) != weights)
        return decline(claim, "its weights are on the right of MatMul");
    value_ref v = input_of(node, 1);
    if (!require_matrix(claim, v, "V") || !require_narrow(claim, v) || !claim_node(claim, node))
        return false;
    absorb_operand(claim, v, &pattern->v, NULL);
    absorb_output(claim, output_of(node, 0), &pattern->out);
    return require_gain(claim, pattern, weights, v);
}

/* An older Softmax runs over all the axes from `axis` on, which is the same if that is the last. */
static bool require_last_axis(struct claim *claim, node_ref softmax, struct pattern *pattern) {
    const int64_t usual = operator_version(softmax) < FIRST_PLAIN_SOFTMAX ? 1 : -1;
    const int64_t axis = pattern->softmax_axis = int_attribute(softmax, "axis", usual);
    const struct rank rank = rank_of(input_of(softmax, 0));
    if (axis == -1 || (rank.is_exact && axis == rank.at_least - 1)) return true;
    return decline(claim, "its axis, %lld, is not %sthe last", (long long)axis,
                   rank.is_exact || axis < 0 ? "" : "known to be ");
}

static bool match_pattern(struct claim *claim, node_ref softmax, void *settings) {
    value_ref scores = input_of(softmax, 0);
    if (operator_version(softmax) > NEWEST_SOFTMAX)
        return decline(claim, "its opset is newer than lowtri");
    if (!comes_from_product(scores, MAX_STEPS))
        return decline(claim, "its input is not a MatMul that is only scaled, biased and masked");
    if (element_type(scores) != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT)
        return decline(claim, "it is not in float32");
    return require_last_axis(claim, softmax, settings) &&
           match_scores(claim, scores, 1, 0, settings) &&
           match_values(claim, output_of(softmax, 0), settings);
}

const struct form spelled_form = {"", "Softmax", sizeof(struct pattern), match_pattern,
                                  run_pattern};
