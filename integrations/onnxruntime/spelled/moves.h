/* Replays a pattern's moves on the tensors of one run. */
#pragma once

#include "spelled/pattern.h"

/* Copies only where no view can stand for the result. */
bool view_operand(struct run *run, const struct tensor *inputs, const struct operand *operand,
                  struct view *view);
bool make_contiguous(struct run *run, struct view *view);

/* Makes the claim's output, and a view with the shape of the last MatMul's result through which to
 * write it. If there is no such view, it is one of scratch, and `finish_output` copies from that.
 */
struct output {
    void *data;
    struct view view;
};

bool begin_output(struct run *run, const struct tensor *inputs, const struct moves *moves,
                  const struct shape *shape, struct output *output);
bool finish_output(struct run *run, const struct tensor *inputs, const struct moves *moves,
                   struct output *output);
