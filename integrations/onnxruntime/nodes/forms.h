/* The operators that are attention by themselves, and the checks that their matches share. */
#pragma once

#include "host/claim.h"

#define CONTRIB_DOMAIN "com.microsoft"

extern const struct form standard_form, multi_head_form, group_query_form, projecting_form;

/* What a form serves of its operator. A node that uses anything else is declined. */
struct served {
    int newest_version;
    int input_count;                 /* the first so many, and the first MAX_RESULTS outputs */
    const char *const *attributes;   /* ended by NULL */
    const char *const *later_inputs; /* the names of those that follow, ended by NULL */
};

/* The claim's inputs and results get the node's own indices. */
bool claim_operator(struct claim *claim, node_ref node, const struct served *served);
/* `heads` is how many share the value's last axis if it has three axes. */
bool require_narrow_heads(struct claim *claim, value_ref value, int64_t heads);
bool require_softcap(struct claim *claim, node_ref node, float softcap);
bool require_attribute(struct claim *claim, node_ref node, const char *name, bool is_served);
