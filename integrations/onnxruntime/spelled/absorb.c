#include "spelled/absorb.h"

#include <string.h>

#include "spelled/rank.h"

value_ref scaled_input(node_ref node) {
    const bool multiplies = is_operator(node, "Mul");
    if (!multiplies && !is_operator(node, "Div")) return NULL;
    if (is_scalar(input_of(node, 1))) return input_of(node, 0);
    return multiplies && is_scalar(input_of(node, 0)) ? input_of(node, 1) : NULL;
}

bool absorb_scale(struct claim *claim, node_ref node, struct pattern *pattern) {
    if (pattern->scale_count == MAX_SCALES) return decline(claim, "it has too many scales");
    value_ref factor = input_of(node, scaled_input(node) == input_of(node, 0));
    pattern->scales[pattern->scale_count++] =
        (struct spelled_scale){claim_input(claim, factor), is_operator(node, "Div")};
    return claim_node(claim, node);
}

static bool is_permutation(const int64_t *order, int rank) {
    unsigned seen = 0;
    for (int i = 0; i < rank; i++)
        if (0 <= order[i] && order[i] < rank) seen |= 1u << order[i];
    return rank > 0 && seen + 1 == 1u << rank;
}

static bool absorb_move(struct claim *claim, node_ref node, struct move *move) {
    if (!is_unclaimed(claim, node) || rank_of(input_of(node, 0)).at_least > MAX_RANK ||
        rank_of(output_of(node, 0)).at_least > MAX_RANK)
        return false;
    *move = (struct move){.kind = TRANSPOSE};
    if (is_operator(node, "Transpose")) {
        move->rank = ints_attribute(node, "perm", move->order);
        return is_permutation(move->order, move->rank) && claim_node(claim, node);
    }
    const bool reshapes = is_operator(node, "Reshape");
    if (!(reshapes || is_operator(node, "Expand")) || !input_of(node, 1)) return false;
    move->kind = reshapes ? RESHAPE : EXPAND;
    move->allows_zero = int_attribute(node, "allowzero", 0);
    move->shape_input = claim_input(claim, input_of(node, 1));
    return claim_node(claim, node);
}

void absorb_operand(struct claim *claim, value_ref value, struct operand *operand,
                    struct pattern *pattern) {
    struct moves *moves = &operand->moves;
    while (reader_count(value) == 1 && !claim->is_declined) {
        node_ref node = producer_of(value);
        struct move move;
        if (pattern && pattern->scale_count < MAX_SCALES && scaled_input(node) &&
            is_unclaimed(claim, node)) {
            absorb_scale(claim, node, pattern);
            value = scaled_input(node);
        } else if (moves->count < MAX_MOVES && absorb_move(claim, node, &move)) {
            memmove(moves->list + 1, moves->list, moves->count++ * sizeof move);
            moves->list[0] = move;
            value = input_of(node, 0);
        } else {
            break;
        }
    }
    operand->input = claim_input(claim, value);
}

void absorb_output(struct claim *claim, value_ref value, struct moves *moves) {
    while (reader_count(value) == 1 && moves->count < MAX_MOVES) {
        node_ref node = reader_of(value, 0);
        if (is_operator(node, "Expand") || !absorb_move(claim, node, &moves->list[moves->count]))
            break;
        moves->count++;
        value = output_of(node, 0);
    }
    claim_result(claim, 0, value);
}
