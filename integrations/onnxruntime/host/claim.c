#include "host/claim.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct claim *new_claim(const struct form *form, struct claim *earlier) {
    struct claim *claim = malloc(sizeof *claim);
    void *settings = calloc(1, form->settings_bytes);
    if (!claim || !settings) {
        free(claim);
        free(settings);
        return NULL;
    }
    *claim = (struct claim){.earlier = earlier, .form = form, .settings = settings};
    return claim;
}

void free_claim(struct claim *claim) {
    if (!claim) return;
    for (int i = 0; i < MAX_PORTS; i++) free(claim->inputs[i].name);
    for (int i = 0; i < MAX_RESULTS; i++) free(claim->results[i].name);
    free(claim->settings);
    free(claim);
}

bool decline(struct claim *claim, const char *format, ...) {
    if (claim->is_declined) return false;
    claim->is_declined = true;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(claim->reason, sizeof claim->reason, format, arguments);
    va_end(arguments);
    return false;
}

bool holds_node(const struct claim *claim, size_t id) {
    for (int i = 0; i < claim->node_count; i++)
        if (claim->node_ids[i] == id) return true;
    return false;
}

bool is_unclaimed(const struct claim *claim, node_ref node) {
    for (const size_t id = node_id(node); claim; claim = claim->earlier)
        if (holds_node(claim, id)) return false;
    return !has_provider(node);
}

bool claim_node(struct claim *claim, node_ref node) {
    if (!is_unclaimed(claim, node))
        return decline(claim, "its %s node is already taken", operator_name(node));
    if (claim->node_count == MAX_CLAIMED_NODES) return decline(claim, "it has too many nodes");
    claim->node_ids[claim->node_count] = node_id(node);
    claim->nodes[claim->node_count++] = node;
    return true;
}

static void name_port(struct claim *claim, struct port *port, value_ref value) {
    if (value && !(port->name = strdup(value_name(value)))) decline(claim, "memory ran out");
}

int claim_input(struct claim *claim, value_ref value) {
    if (claim->input_count == MAX_PORTS) {
        decline(claim, "it has too many inputs");
        return ABSENT;
    }
    name_port(claim, &claim->inputs[claim->input_count], value);
    return claim->input_count++;
}

void claim_result(struct claim *claim, int index, value_ref value) {
    name_port(claim, &claim->results[index], value);
}

static int slot_of(const char *name, node_ref fused, value_ref (*port_of)(node_ref, int)) {
    for (int slot = 0; name && slot < MAX_PORTS; slot++)
        if (strcmp(name, value_name(port_of(fused, slot))) == 0) return slot;
    return ABSENT;
}

OrtStatus *bind_ports(struct claim *claim, node_ref fused) {
    bool is_whole = true;
    for (struct port *port = claim->inputs; port < claim->inputs + MAX_PORTS; port++) {
        port->slot = slot_of(port->name, fused, input_of);
        is_whole = is_whole && (!port->name || port->slot != ABSENT);
    }
    int written = 0;
    for (struct port *port = claim->results; port < claim->results + MAX_RESULTS; port++) {
        port->slot = slot_of(port->name, fused, output_of);
        written += port->slot != ABSENT;
    }
    if (is_whole && written == output_count(fused)) return NULL;
    return ort->CreateStatus(ORT_EP_FAIL, "lowtri: a fused node has other ports than were claimed");
}
