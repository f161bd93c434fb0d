/* Questions about a graph. Each takes NULL for a node or a value, and what the runtime cannot
 * answer comes back as absent or unknown, so that a match fails on any doubt. */
#pragma once

#include "host/api.h"

enum { MAX_RANK = 8, MAX_PORTS = 32, UNKNOWN = -1 };

typedef const OrtNode *node_ref;
typedef const OrtValueInfo *value_ref;

/* ---- Nodes ---- */

const char *node_name(node_ref node);
const char *operator_name(node_ref node);
size_t node_id(node_ref node);
int operator_version(node_ref node); /* the opset that last changed the operator */
bool is_operator_of(node_ref node, const char *domain, const char *name);
bool is_operator(node_ref node, const char *name); /* of the standard domain */
bool has_provider(node_ref node);

/* The counts include the optional ports that are left out. */
int input_count(node_ref node);
int output_count(node_ref node);
value_ref input_of(node_ref node, int index);
value_ref output_of(node_ref node, int index);

/* ---- Attributes ---- */

bool has_attribute(node_ref node, const char *name);
int64_t int_attribute(node_ref node, const char *name, int64_t otherwise);
float float_attribute(node_ref node, const char *name, float otherwise);
bool string_attribute_is(node_ref node, const char *name, const char *value);
/* Returns how many there are, or UNKNOWN. */
int ints_attribute(node_ref node, const char *name, int64_t values[MAX_RANK]);
/* The name of an attribute that is not in `known`, which ends with NULL. */
const char *other_attribute(node_ref node, const char *const *known);

/* ---- Values ---- */

const char *value_name(value_ref value);
node_ref producer_of(value_ref value);
/* Counts every use, a subgraph's included. UNKNOWN for an output of the graph. */
int reader_count(value_ref value);
node_ref reader_of(value_ref value, int index);

ONNXTensorElementDataType element_type(value_ref value);
int declared_rank(value_ref value);
int64_t declared_extent(value_ref value, int axis); /* a negative axis counts from the end */
bool is_constant(value_ref value);
bool is_scalar(value_ref value); /* one f32, in at most one axis */
bool read_constant_scalar(value_ref value, float *number);
