/* Takes the moves and scales around the two products into a claim, for as long as nothing else
 * reads what lies between them. Stopping early costs a copy, and never the match. */
#pragma once

#include "spelled/pattern.h"

/* If the node multiplies or divides by one number, the other input. */
value_ref scaled_input(node_ref node);
bool absorb_scale(struct claim *claim, node_ref node, struct pattern *pattern);

/* Scales go to `pattern`. Without one, the first scale ends the operand. */
void absorb_operand(struct claim *claim, value_ref value, struct operand *operand,
                    struct pattern *pattern);
void absorb_output(struct claim *claim, value_ref value, struct moves *moves);
