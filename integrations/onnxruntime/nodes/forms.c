#include "nodes/forms.h"

bool require_attribute(struct claim *claim, node_ref node, const char *name, bool is_served) {
    return is_served || decline(claim, "%s %s is not served",
                                has_attribute(node, name) ? "its value of" : "leaving out", name);
}

bool claim_operator(struct claim *claim, node_ref node, const struct served *served) {
    if (operator_version(node) > served->newest_version || input_count(node) > MAX_PORTS)
        return decline(claim, "its opset is newer than lowtri");
    const char *other = other_attribute(node, served->attributes);
    if (other) return decline(claim, "its attribute %s is not served", other);

    const char *const *name = served->later_inputs;
    for (int i = served->input_count; i < input_count(node); i++, name += *name != NULL) {
        if (!input_of(node, i)) continue;
        return *name ? decline(claim, "its input %s is not served", *name)
                     : decline(claim, "its input %d is newer than lowtri", i);
    }
    for (int i = MAX_RESULTS; i < output_count(node); i++)
        if (output_of(node, i)) return decline(claim, "its scores are also an output");

    for (int i = 0; i < served->input_count; i++) claim_input(claim, input_of(node, i));
    for (int i = 0; i < MAX_RESULTS; i++) claim_result(claim, i, output_of(node, i));
    return !claim->is_declined;
}

bool require_narrow_heads(struct claim *claim, value_ref value, int64_t heads) {
    const int64_t sharing = declared_rank(value) == 3 ? max64(heads, 1) : 1;
    return declared_extent(value, -1) / sharing <= LOWTRI_MAX_WIDTH ||
           decline(claim, "its heads are wider than %d", LOWTRI_MAX_WIDTH);
}

/* The library's range. */
bool require_softcap(struct claim *claim, node_ref node, float softcap) {
    return require_attribute(claim, node, "softcap",
                             softcap == 0 || (softcap >= 1e-20F && softcap <= 1e20F));
}

static bool decline_projecting(struct claim *claim, node_ref node, void *settings) {
    (void)node, (void)settings;
    return decline(claim, "it holds the projections of Q, K and V too");
}

/* Never taken, but a user will look for it in the report. */
const struct form projecting_form = {CONTRIB_DOMAIN, "Attention", 1, decline_projecting, NULL};
