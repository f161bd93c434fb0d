/* The runtime cannot take a node back, so only the shapes that a model declares can leave a slow
 * one to it. `./run python-bench onnx-graphs --rows declared` times the graphs that are taken. */
#pragma once

#include "spelled/pattern.h"

/* Declines a matched pattern that the runtime is likely to run faster. `weights` and `v` are the
 * inputs of its last MatMul. */
bool require_gain(struct claim *claim, const struct pattern *pattern, value_ref weights,
                  value_ref v);
