/* The library takes one term as it is, and several as their sum, which is made for one piece of the
 * call at a time so that memory stays linear. It hides a filled key, whose score is really the
 * fill. A row's LSE then shows whether that key could have had weight, and such rows are done by
 * steps. */
#include "scores/terms.h"

#include <math.h>
#include <stdatomic.h>

#include "scores/choice.h"
#include "scores/steps.h"

enum {
    BIAS_ENTRIES = 1 << 20,
    FEWEST_PIECE_QUERIES = 256, /* the library packs K and V again for each piece */
};

struct piece {
    struct scored_call scored;
    const struct vector_steps *steps;
    struct extents rows;
    float *bias, *misstated; /* of each row of the bias, as fold_row gives them */
    bool *needs_steps;       /* laid out as the LSE is */
    atomic_bool any_needs_steps;
};

struct extents bias_extents(const struct scored_call *scored) {
    struct extents rows = {1, 1, 1};
    for (int i = 0; i < scored->term_count; i++) {
        const lowtri_tensor *entries = &scored->terms[i].entries;
        if (entries->batch_stride) rows.batch = scored->call.batch;
        if (entries->head_stride) rows.heads = scored->call.heads;
        if (entries->token_stride) rows.queries = scored->call.queries;
    }
    return rows;
}

static void fold_rows(void *work, int64_t begin, int64_t end) {
    struct piece *piece = work;
    const struct extents rows = piece->rows;
    for (int64_t i = begin; i < end; i++) {
        const int64_t query = i % rows.queries, head = i / rows.queries % rows.heads;
        const int64_t batch = i / rows.queries / rows.heads;
        piece->misstated[i] = piece->steps->fold_row(&piece->scored, batch, head, query,
                                                     piece->bias + i * piece->scored.call.keys);
    }
}

static void pass_terms(struct run *run, struct piece *piece, lowtri_attention *call) {
    const struct term *term = piece->scored.terms;
    if (!piece->bias) {
        const bool fills = piece->scored.term_count && term->kind != ADD_BIAS;
        *piece->misstated = fills ? term->fill : -INFINITY;
        lowtri_tensor *masks[] = {[ADD_BIAS] = &call->bias,
                                  [FILL_WHERE_TRUE] = &call->blocked,
                                  [FILL_WHERE_FALSE] = &call->visible};
        if (piece->scored.term_count) *masks[term->kind] = term->entries;
        return;
    }
    const struct extents rows = piece->rows = bias_extents(&piece->scored);
    const int64_t row_bytes = call->keys * (int64_t)sizeof(float);
    run_ranges(run, row_count(rows), call->keys, fold_rows, piece);
    call->bias = lowtri_strided(
        piece->bias, LOWTRI_F32, rows.batch > 1 ? rows.heads * rows.queries * row_bytes : 0,
        rows.heads > 1 ? rows.queries * row_bytes : 0, rows.queries > 1 ? row_bytes : 0);
}

/* An item is one head of one sequence. */
static void review_rows(void *work, int64_t begin, int64_t end) {
    struct piece *piece = work;
    const lowtri_attention *call = &piece->scored.call;
    const struct extents rows = piece->rows;
    const bool zeroes_nan = piece->scored.zeroes_nan;
    for (int64_t i = begin; i < end; i++) {
        const int64_t batch = i / call->heads, head = i % call->heads;
        const float *misstated =
            piece->misstated + (batch % rows.batch * rows.heads + head % rows.heads) * rows.queries;
        bool any = false;
        for (int64_t query = 0; query < call->queries; query++) {
            const float lse = call->lse[i * call->queries + query];
            const float doubt = misstated[rows.queries > 1 ? query : 0];
            any |= piece->needs_steps[i * call->queries + query] =
                doubt != -INFINITY && !(lse > doubt + VANISHING_GAP);
            /* The library gives zeros for a row of -inf, and Softmax gives NaN. */
            if (zeroes_nan ? !isnan(lse) : lse != -INFINITY || doubt != -INFINITY) continue;
            char *out = row_of(&call->out, batch, head, query);
            for (int64_t column = 0; column < call->value_width; column++)
                *(float *)(out + column * call->out.element_stride) = zeroes_nan ? 0 : NAN;
        }
        if (any) piece->any_needs_steps = true;
    }
}

static bool attend_piece(struct run *run, struct piece *piece) {
    lowtri_attention call = piece->scored.call;
    pass_terms(run, piece, &call);
    if (!attend(run, &call)) return false;
    piece->any_needs_steps = false;
    run_ranges(run, call.batch * call.heads, call.queries * 4, review_rows, piece);
    if (piece->any_needs_steps) {
        note(run, "lowtri does some rows by steps");
        attend_by_steps(run, &piece->scored, piece->needs_steps);
    }
    return !run->status;
}

static struct scored_call cut_piece(const struct scored_call *whole, int64_t batch, int64_t query,
                                    struct extents size) {
    struct scored_call piece = *whole;
    lowtri_attention *call = &piece.call;
    call->batch = min64(size.batch, call->batch - batch);
    call->queries = min64(size.queries, call->queries - query);
    call->q.data = row_of(&call->q, batch, 0, query);
    call->k.data = row_of(&call->k, batch, 0, 0);
    call->v.data = row_of(&call->v, batch, 0, 0);
    call->out.data = row_of(&call->out, batch, 0, query);
    for (int i = 0; i < piece.term_count; i++)
        piece.terms[i].entries.data = row_of(&piece.terms[i].entries, batch, 0, query);
    return piece;
}

static bool make_room_to_fold(struct run *run, struct piece *piece, struct extents room) {
    if (piece->scored.term_count > 1)
        piece->bias = make_scratch(run, row_count(room) * piece->scored.call.keys, sizeof(float));
    piece->misstated = make_scratch(run, row_count(room), sizeof(float));
    return !run->status;
}

static bool attend_in_pieces(struct run *run, const struct scored_call *scored) {
    const lowtri_attention *call = &scored->call;
    const bool folds = scored->term_count > 1;
    struct piece piece = {.scored = *scored,
                          .steps = vector_steps_of(run),
                          .rows = folds ? bias_extents(scored) : (struct extents){1, 1, 1}};
    struct extents room = piece.rows;
    const int64_t fitting_queries = BIAS_ENTRIES / (room.heads * call->keys);
    room.queries = min64(room.queries, max64(fitting_queries, FEWEST_PIECE_QUERIES));
    room.batch = min64(room.batch, max64(fitting_queries / room.queries, 1));
    const struct extents size = {piece.rows.batch > 1 ? room.batch : call->batch, call->heads,
                                 piece.rows.queries > 1 ? room.queries : call->queries};
    piece.needs_steps = make_scratch(run, row_count(size), sizeof(bool));
    float *lse = make_scratch(run, row_count(size), sizeof *lse);
    if (!make_room_to_fold(run, &piece, room)) return false;

    for (int64_t batch = 0; batch < call->batch; batch += size.batch) {
        for (int64_t query = 0; query < call->queries; query += size.queries) {
            piece.scored = cut_piece(scored, batch, query, size);
            piece.scored.call.lse = lse;
            if (!attend_piece(run, &piece)) return false;
        }
    }
    return true;
}

double computed_share(struct run *run, const struct scored_call *scored) {
    struct piece piece = {.scored = *scored, .steps = vector_steps_of(run), .rows = {1, 1, 1}};
    lowtri_attention call = scored->call;
    lowtri_counts counts;
    if (!make_room_to_fold(run, &piece, bias_extents(scored))) return 1;
    pass_terms(run, &piece, &call);
    if (!count_pairs(run, &call, &counts)) return 1;
    int64_t rows_by_steps = 0;
    for (int64_t i = 0; i < row_count(piece.rows); i++)
        rows_by_steps += piece.misstated[i] == INFINITY;
    return (double)counts.computed_pairs / (double)(counts.allowed_pairs + counts.forbidden_pairs) +
           (double)rows_by_steps / (double)row_count(piece.rows);
}

bool suits_library(const lowtri_attention *call) {
    return call->keys > 0 && call->width > 0 && isfinite(call->scale) &&
           max64(call->width, call->value_width) <= LOWTRI_MAX_WIDTH;
}

bool attend_with_terms(struct run *run, const struct scored_call *scored) {
    const lowtri_attention *call = &scored->call;
    if (!call->batch || !call->heads || !call->queries || !call->value_width) return true;
    if (!suits_library(call) || (!run->claim->is_recorded && is_quicker_by_steps(run, scored))) {
        const long long pairs = call->batch * call->heads * call->queries * call->keys;
        note(run, "lowtri computed %lld of %lld pairs, by steps", pairs, pairs);
        /* Only the library keeps a hidden key's NaN from a row. */
        const bool is_spoiled = attend_by_steps(run, scored, NULL);
        if (!is_spoiled || !suits_library(call)) return !run->status;
    }
    return scored->term_count || scored->zeroes_nan ? attend_in_pieces(run, scored)
                                                    : attend(run, call);
}
