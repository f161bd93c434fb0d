/* Attention as exporters spell it out:
 *
 *     Q, K -> moves and scales -> MatMul -> scales -> Add and Where -> Softmax
 *          -> perhaps Where(IsNaN) -> MatMul with V, after its moves -> moves
 *
 * A move is a Reshape, Transpose or Expand. Shapes are rarely known before a run, so the pattern
 * records the steps, and each run replays them on views. */
#pragma once

#include "scores/terms.h"
#include "spelled/view.h"

enum { MAX_MOVES = 6, MAX_SCALES = 6 };

struct move {
    enum { RESHAPE, TRANSPOSE, EXPAND } kind;
    int shape_input;
    bool allows_zero; /* a zero in Reshape's target is an extent, and not a copy of one */
    int rank;
    int64_t order[MAX_RANK];
};

/* In the order in which the graph makes them. */
struct moves {
    int count;
    struct move list[MAX_MOVES];
};

struct operand {
    int input;
    struct moves moves;
};

struct spelled_scale {
    int input;
    bool divides;
};

struct spelled_term {
    enum term_kind kind;
    struct operand entries;
    int fill_input;
};

struct pattern {
    struct operand q, k, v; /* K as MatMul takes it, with the keys last */
    int scale_count, term_count;
    struct spelled_scale scales[MAX_SCALES];
    struct spelled_term terms[MAX_TERMS];
    int64_t softmax_axis, declared_width;
    bool zeroes_nan;
    struct moves out;
};

extern const struct form spelled_form;

bool run_pattern(struct run *run, const void *settings);
