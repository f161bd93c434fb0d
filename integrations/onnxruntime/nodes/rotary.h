/* Rotary position embedding. */
#pragma once

#include "nodes/heads.h"

struct rotary {
    const struct tensor *cos,
        *sin;                 /* [positions, pairs]; elements past the pairs stay as they are */
    const int64_t *positions; /* [batch][tokens] */
    bool is_interleaved;      /* a pair is two neighbours, and not one element from each half */
};

/* Makes `heads` a rotated copy of itself, in f32. */
bool rotate(struct run *run, const struct rotary *rotary, struct heads *heads);
