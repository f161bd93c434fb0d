/* A claim is a group of nodes that the provider takes, and that the runtime then calls as one. */
#pragma once

#include "host/graph.h"

enum { MAX_CLAIMED_NODES = 96, MAX_RESULTS = 3, ABSENT = -1 };

struct claim;
struct run;

/* One way in which a graph says attention. */
struct form {
    const char *domain, *anchor; /* the operator at which a match starts */
    size_t settings_bytes;
    /* Fills the claim and its settings, or declines. */
    bool (*match)(struct claim *claim, node_ref anchor, void *settings);
    bool (*run)(struct run *run, const void *settings);
};

/* A value that crosses the claim's border. The runtime orders them as it likes, and leaves out the
 * results that nothing reads, so they are found again by name. */
struct port {
    char *name;
    int slot; /* among the fused node's inputs or outputs, or ABSENT */
};

struct claim {
    OrtNodeComputeInfo callbacks; /* first, since they are called with its address */
    struct claim *earlier;        /* in the same graph, until they are compiled */
    const struct form *form;
    void *settings;
    lowtri_context *context;
    bool is_recorded; /* LOWTRI_RECORD counts only the calls that reach the library */

    int node_count, input_count;
    size_t node_ids[MAX_CLAIMED_NODES]; /* the anchor's first */
    node_ref nodes[MAX_CLAIMED_NODES];  /* valid only while the graph is being matched */
    struct port inputs[MAX_PORTS], results[MAX_RESULTS];

    bool is_declined;
    char reason[200];
    const char *cure; /* if it lies in the session and not in the model */
};

struct claim *new_claim(const struct form *form, struct claim *earlier);
void free_claim(struct claim *claim);

/* Keeps the first reason, and returns false. A claim that is declined stays so. */
bool decline(struct claim *claim, const char *format, ...) PRINTF_LIKE(2);

/* Whether no other provider has the node, and no claim. */
bool is_unclaimed(const struct claim *claim, node_ref node);
bool holds_node(const struct claim *claim, size_t id);
bool claim_node(struct claim *claim, node_ref node);
/* Returns the index by which a run asks for the value. NULL takes an index too. */
int claim_input(struct claim *claim, value_ref value);
void claim_result(struct claim *claim, int index, value_ref value);

OrtStatus *bind_ports(struct claim *claim, node_ref fused);
