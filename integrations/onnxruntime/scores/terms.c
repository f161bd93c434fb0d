/* Folds the terms into a bias for one piece of the call at a time, so that memory stays linear. The
 * library then skips the keys that the bias hides, and the few rows that no bias can stand for are
 * done again literally. */
#include "scores/terms.h"

#include <math.h>

enum {
    BIAS_ENTRIES = 1 << 20,
    FEWEST_PIECE_QUERIES = 256, /* the library packs K and V again for each piece */
    /* Below these, the proof that keys can be skipped costs more than skipping them saves. */
    FEWEST_SKIPPING_QUERIES = 64,
    FEWEST_SKIPPING_KEYS = 96,
};

/* Rows of the bias. An axis along which no term varies has an extent of one. */
struct extents {
    int64_t batch, heads, queries;
};

struct piece {
    struct scored_call scored;
    struct extents rows;
    double bound;
    float *bias;
    bool *is_folded; /* for each row of the bias */
};

static struct extents bias_extents(const struct scored_call *scored) {
    struct extents rows = {1, 1, 1};
    for (int i = 0; i < scored->term_count; i++) {
        const lowtri_tensor *entries = &scored->terms[i].entries;
        if (entries->batch_stride) rows.batch = scored->call.batch;
        if (entries->head_stride) rows.heads = scored->call.heads;
        if (entries->token_stride) rows.queries = scored->call.queries;
    }
    return rows;
}

static int64_t row_count(struct extents rows) {
    return rows.batch * rows.heads * rows.queries;
}

static void fold_rows(void *work, int64_t begin, int64_t end) {
    struct piece *piece = work;
    const struct extents rows = piece->rows;
    for (int64_t row = begin; row < end; row++) {
        const int64_t query = row % rows.queries, head = row / rows.queries % rows.heads;
        const int64_t batch = row / rows.queries / rows.heads;
        piece->is_folded[row] = fold_terms(&piece->scored, batch, head, query, piece->bound,
                                           piece->bias + row * piece->scored.call.keys);
    }
}

/* An item is one query of one sequence. Without `is_folded`, every row is done. */
static void redo_rows(void *work, int64_t begin, int64_t end) {
    const struct piece *piece = work;
    const lowtri_attention *call = &piece->scored.call;
    const struct extents rows = piece->rows;
    for (int64_t i = begin; i < end; i++) {
        const int64_t batch = i / call->queries, query = i % call->queries;
        const int64_t first = batch % rows.batch * rows.heads * rows.queries + query % rows.queries;
        for (int64_t head = 0; head < call->heads; head++) {
            const float *out = (const float *)row_of(&call->out, batch, head, query);
            const int64_t row = first + (rows.heads > 1 ? head * rows.queries : 0);
            if (!piece->is_folded || !piece->is_folded[row] ||
                (piece->scored.zeroes_nan && isnan(*out)))
                attend_literally(&piece->scored, batch, head, query);
        }
    }
}

static bool attend_piece(struct run *run, struct piece *piece) {
    lowtri_attention call = piece->scored.call;
    const struct extents rows = piece->rows = bias_extents(&piece->scored);
    const int64_t row_bytes = call.keys * (int64_t)sizeof(float);
    piece->is_folded[0] = true;
    if (piece->scored.term_count > 0) {
        run_ranges(run, row_count(rows), call.keys, fold_rows, piece);
        call.bias = (lowtri_tensor){
            .data = piece->bias,
            .layout = LOWTRI_STRIDED,
            .batch_stride = rows.batch > 1 ? rows.heads * rows.queries * row_bytes : 0,
            .head_stride = rows.heads > 1 ? rows.queries * row_bytes : 0,
            .token_stride = rows.queries > 1 ? row_bytes : 0,
            .element_stride = sizeof(float),
        };
    }
    if (!attend(run, &call)) return false;

    bool are_all_folded = true;
    for (int64_t row = 0; row < row_count(rows); row++) are_all_folded &= piece->is_folded[row];
    if (are_all_folded && !piece->scored.zeroes_nan) return true;
    if (!are_all_folded) note(run, "lowtri does some rows again literally");
    const int64_t row_elements = are_all_folded ? 8 : call.keys * call.width;
    run_ranges(run, call.batch * call.queries, call.heads * row_elements, redo_rows, piece);
    return true;
}

static struct scored_call cut_piece(const struct scored_call *whole, int64_t batch, int64_t query,
                                    struct extents size) {
    struct scored_call piece = *whole;
    lowtri_attention *call = &piece.call;
    call->batch = least(size.batch, call->batch - batch);
    call->queries = least(size.queries, call->queries - query);
    call->q.data = row_of(&call->q, batch, 0, query);
    call->k.data = row_of(&call->k, batch, 0, 0);
    call->v.data = row_of(&call->v, batch, 0, 0);
    call->out.data = row_of(&call->out, batch, 0, query);
    for (int i = 0; i < piece.term_count; i++)
        piece.terms[i].entries.data = row_of(&piece.terms[i].entries, batch, 0, query);
    return piece;
}

/* A guess from each sequence's first and last rows, where padding and causal masks show. */
static bool seems_to_hide(const lowtri_attention *call, const lowtri_tensor *bias) {
    for (int64_t i = 0; i < 2 * call->batch; i++) {
        const char *row = row_of(bias, i / 2, 0, i % 2 * (call->queries - 1));
        for (int64_t key = 0; key < call->keys; key++) {
            const float entry = *(const float *)(row + key * bias->element_stride);
            if (entry < -VANISHING_GAP && entry != -INFINITY) return true;
        }
    }
    return false;
}

/* The bound costs a pass over Q, K and V. Going without it loses speed, and nothing else. */
static bool wants_bound(const struct scored_call *scored) {
    const lowtri_attention *call = &scored->call;
    const bool is_large =
        call->queries >= FEWEST_SKIPPING_QUERIES && call->keys >= FEWEST_SKIPPING_KEYS;
    for (const struct term *term = scored->terms; term < scored->terms + scored->term_count;
         term++) {
        if (term->kind != ADD_BIAS) return true;
        /* Several terms need it to fold a row that is all padding. */
        const bool pays = is_large || (scored->term_count > 1 && call->queries > 1);
        if (pays && seems_to_hide(call, &term->entries)) return true;
    }
    return false;
}

bool suits_library(const lowtri_attention *call) {
    return call->keys > 0 && call->width > 0 && isfinite(call->scale) &&
           most(call->width, call->value_width) <= LOWTRI_MAX_WIDTH;
}

bool attend_with_terms(struct run *run, const struct scored_call *scored) {
    const lowtri_attention *call = &scored->call;
    if (!call->batch || !call->heads || !call->queries || !call->value_width) return true;
    struct piece piece = {.scored = *scored, .rows = bias_extents(scored)};
    if (!suits_library(call)) {
        run_ranges(run, call->batch * call->queries, call->heads * call->keys * call->width,
                   redo_rows, &piece);
        return true;
    }

    struct extents room = piece.rows;
    const int64_t fitting_queries = BIAS_ENTRIES / (room.heads * call->keys);
    room.queries = least(room.queries, most(fitting_queries, FEWEST_PIECE_QUERIES));
    room.batch = least(room.batch, most(fitting_queries / room.queries, 1));
    const struct extents size = {piece.rows.batch > 1 ? room.batch : call->batch, call->heads,
                                 piece.rows.queries > 1 ? room.queries : call->queries};
    piece.bias = make_scratch(run, row_count(room) * call->keys, sizeof(float));
    piece.is_folded = make_scratch(run, row_count(room), sizeof(bool));
    if (!piece.bias || !piece.is_folded) return false;
    piece.bound = wants_bound(scored) ? bound_products(run, call) : INFINITY;

    for (int64_t batch = 0; batch < call->batch; batch += size.batch) {
        for (int64_t query = 0; query < call->queries; query += size.queries) {
            piece.scored = cut_piece(scored, batch, query, size);
            if (!attend_piece(run, &piece)) return false;
        }
    }
    return true;
}
